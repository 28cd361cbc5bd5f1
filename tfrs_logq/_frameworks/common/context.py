"""What Keras is doing with the code that calls us."""

import contextlib
import importlib
from typing import Any

from tfrs_logq import _callers
from tfrs_logq._frameworks.common.private import in_symbolic_scope
from tfrs_logq._frameworks.records import Array

__all__ = [
    "BUILDS_LATE",
    "can_read_variables",
    "is_eager",
    "is_exporting",
    "keras",
    "lacks_sizes",
    "only_infers_shapes",
    "outside_graph",
    "require_tensorflow",
]

BUILDS_LATE = False

only_infers_shapes = in_symbolic_scope
is_exporting = _callers.is_keras_export


def keras() -> Any:
    return importlib.import_module("keras")


def require_tensorflow(what: str, instead: str, error: type[Exception] = RuntimeError) -> None:
    backend = keras().backend.backend()
    raise error(f"{what} needs TensorFlow, but Keras runs on {backend!r}. {instead}")


def lacks_sizes(x: Array) -> bool:
    return in_symbolic_scope() or not all(isinstance(size, int) for size in x.shape)


def is_eager() -> bool:
    return not in_symbolic_scope()


def outside_graph() -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext()


def can_read_variables() -> bool:
    return True
