"""What the framework and Keras are doing with the code that calls us."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.records import Array

# Whether an optimizer waits for the first step, so that a tower need not be built before.
BUILDS_LATE = False


def keras() -> Any:
    """The Keras that this framework uses. Only TensorFlow's can be Keras 2."""
    return importlib.import_module("keras")


def require_tensorflow(what: str, instead: str, error: type[Exception] = RuntimeError) -> None:
    """Raises on every back end but TensorFlow, and says what to do instead."""
    backend = keras().backend.backend()
    raise error(f"{what} needs TensorFlow, but Keras runs on {backend!r}. {instead}")


def shapes_are_fixed() -> bool:
    """Whether no shape may depend on the data."""
    return False


def is_eager() -> bool:
    return not only_infers_shapes()


def may_be_training(x: Array = None) -> bool:
    """Whether gradients are being recorded. Some frameworks can tell only from an array."""
    return xp.needs_gradient(x)


def only_infers_shapes() -> bool:
    """Whether Keras makes this call only to build a model or to find shapes.

    It passes no `training` there, and its placeholders may be float whatever the inputs are.
    """
    # Imported here, so that Keras 2 runs without Keras 3.
    from tfrs_logq._frameworks.common.private import in_symbolic_scope

    return in_symbolic_scope()


def lacks_sizes(x: Array) -> bool:
    """Whether the sizes of `x` are made up, or symbols that the core cannot compute with."""
    return only_infers_shapes() or not all(isinstance(size, int) for size in x.shape)


def is_exporting() -> bool:
    """Whether a SavedModel is being traced. Only TensorFlow can tell."""
    return False


def outside_graph() -> AbstractContextManager[object]:
    """A block that runs now, even while a graph is being traced."""
    return nullcontext()


def can_read_variables() -> bool:
    """Inside `outside_graph`."""
    return True


def running_tower(
    owner: Any, parts: list[Any], training: bool | None
) -> AbstractContextManager[Callable[[Array], Array]]:
    """A block in which the layer `owner`, or None, calls a tower that consists of `parts`.

    Each part keeps the mode that its user set. It yields what moves an input to the tower.
    """
    return nullcontext(lambda x: x)
