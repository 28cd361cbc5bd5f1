"""Every use of a private part of JAX or of Keras's JAX back end.

`tests/backends/test_private.py` has a test for each, so that an upgrade fails there and by name.
"""

from typing import Any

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
