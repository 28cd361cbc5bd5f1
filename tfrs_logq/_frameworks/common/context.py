"""What Keras is doing with the code that calls us. `_tensorflow/context.py` documents each name."""

import contextlib
from collections.abc import Callable

from keras.src.backend.common.stateless_scope import get_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from tfrs_logq import _callers
from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.records import Array

only_infers_shapes = in_symbolic_scope
is_exporting = _callers.is_keras_export
outside_graph = contextlib.nullcontext


def shapes_are_fixed() -> bool:
    return xp.NAME == "jax"


def lacks_sizes(x: Array) -> bool:
    return in_symbolic_scope() or not all(isinstance(size, int) for size in x.shape)


def is_eager() -> bool:
    return not in_symbolic_scope()


def may_be_training() -> bool:
    return False


def can_read_variables() -> bool:
    return True


can_call_back = is_eager


def call_if(condition: Array, function: Callable[[], None]) -> None:
    """Nothing, as under TensorFlow's XLA: a callback would hold up every compiled step."""


def is_stateless() -> bool:
    return get_stateless_scope() is not None


def step_with(variables: list[object]) -> bool:
    scope = get_stateless_scope()
    return scope is not None and all(scope.get_current_value(v) is not None for v in variables)


def step_without(variables: list[object]) -> object | None:
    return None if step_with(variables) else get_stateless_scope()
