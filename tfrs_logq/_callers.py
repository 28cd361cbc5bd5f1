"""Every look at the call stack. Keras tells a layer none of these things.

`tests/keras/test_internals.py` has a test for each, so that an upgrade fails there and by name.
"""

import inspect
import re
from collections.abc import Iterator
from types import FrameType
from typing import Any


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _has_function(*names: str) -> bool:
    return any(frame.f_code.co_name in names for frame in _frames())


def is_keras_export() -> bool:
    """`model.export` passes no `training`, which is otherwise an error for a layer with state."""
    modules = (frame.f_globals.get("__name__", "") for frame in _frames())
    return any(re.match(r"(tf_)?keras\.src\.export\.", module) for module in modules)


def is_state_tree() -> bool:
    """Keras 3's state tree lists our variables, which its other lists must not."""
    return _has_function("get_state_tree", "set_state_tree")


def owner(kind: type, function_suffixes: tuple[str, ...] = ("",)) -> Any:
    """The nearest `self` of this `kind`: a metric's running model, or a callback's list."""
    for frame in _frames():
        if frame.f_code.co_name.endswith(function_suffixes):
            found = frame.f_locals.get("self")
            if isinstance(found, kind):
                return found
    return None


def callbacks_running_with(source: Any) -> list[Any]:
    """Those of the `fit` that calls `source`. In a wrong order, they would keep the worst epoch."""
    owners: Iterator[Any] = (frame.f_locals.get("self") for frame in _frames())
    lists = (owner.callbacks for owner in owners if type(owner).__name__ == "CallbackList")
    return next((callbacks for callbacks in lists if source in callbacks), [])
