"""Every look at the call stack. No loss or gradient depends on one.

Keras and TensorFlow tell a layer none of these things, and each stands behind a released behaviour.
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


def _has_module(pattern: str) -> bool:
    return any(re.match(pattern, frame.f_globals.get("__name__", "")) for frame in _frames())


def _has_function(*names: str) -> bool:
    return any(frame.f_code.co_name in names for frame in _frames())


def is_keras_export() -> bool:
    """`model.export` passes no `training`, which is otherwise an error for a layer with state."""
    return _has_module(r"(tf_)?keras\.src\.export\.")


def is_concrete_function() -> bool:
    """A graph that is handed out may be saved or converted, so it must not call back to warn."""
    return _has_function("get_concrete_function")


def is_dataset_function() -> bool:
    """`tf.data` may run a graph on several threads, so state needs a lock there."""
    return _has_module(r"tensorflow\.python\.data\.ops\.structured_function")


def is_state_tree() -> bool:
    """Keras 3's state tree lists our variables, which its other lists must not."""
    return _has_function("get_state_tree", "set_state_tree")


def is_memory_estimate() -> bool:
    """Keras 3 is deciding whether to hold a `.keras` file in memory."""
    return _has_function("is_memory_sufficient")


def owner(kind: type, function_suffixes: tuple[str, ...] = ("",)) -> Any:
    """The nearest `self` of this `kind`: a metric's running model, or a callback's list."""
    for frame in _frames():
        if frame.f_code.co_name.endswith(function_suffixes):
            found = frame.f_locals.get("self")
            if isinstance(found, kind):
                return found
    return None
