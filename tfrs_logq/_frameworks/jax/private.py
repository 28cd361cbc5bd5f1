"""Every use of a private part of JAX or of Keras's JAX back end.

`tests/_frameworks/test_private.py` has a test for each, so that an upgrade fails there and by name.
"""

from collections.abc import Iterator
from typing import Any

from jax._src import core

from tfrs_logq._frameworks.records import Array


def is_differentiated(x: Array) -> bool:
    """JAX exports neither class of the tracers that `jax.grad` uses."""
    return type(x).__name__ in ("JVPTracer", "LinearizeTracer")


def held_value(variable: Any) -> Array | None:
    """A Keras variable's value outside any step. It is None while `fit` has taken it away."""
    return variable._value


def allow_shape(variable: Any, shape: tuple[int, ...]) -> None:
    """Keras has no way to change a variable's size."""
    variable._shape = shape


def hold(variables: list[Any], values: Iterator[Array]) -> None:
    """`assign` without its checks, which would take longer than a small step."""
    for variable, value in zip(variables, values, strict=True):
        variable._value = value


def forget_state(model: Any) -> None:
    """Keras would copy this record of an earlier step over the variables."""
    vars(model)["_jax_state"] = None


def single_steps(batch: Any) -> list[Any]:
    """With `steps_per_execution`, batches of unequal shapes come in a list, and any may fail."""
    is_list = type(batch).__name__ == "PartialBatchList"
    return [type(batch)([part]) for part in batch] if is_list else [batch]


def release(variable: Any) -> None:
    """Frees a Keras variable's value, ahead of an `assign`."""
    variable._value = None


def current_trace() -> object:
    """Compares unequal inside any further transformation. JAX has exported it under two names."""
    return core.get_opaque_trace_state(None)
