"""The three looks at the call stack. Without each, a user would silently lose something stored.

Each has a test in `tests/_keras` or `tests/_frameworks`, so that an upgrade fails there.
"""

import sys
import traceback
from typing import Any


def _callers_of(*names: str) -> list[Any]:
    """The `self` of each running method of these names, the innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [frame.f_locals.get("self") for frame in frames if frame.f_code.co_name in names]


def is_state_tree() -> bool:
    """Keras 3's state tree must list our counts, which its other lists of variables must not."""
    return bool(_callers_of("get_state_tree", "set_state_tree"))


def module_being_loaded() -> Any:
    """The PyTorch module that takes a `state_dict`. One of version 0.1.0 repeats keys there."""
    return _callers_of("load_state_dict")[0]


def callbacks_starting_with(source: Any) -> list[Any]:
    """Those of the `fit` that starts `source`. In a wrong order, they would keep a worse epoch."""
    lists = (getattr(caller, "callbacks", []) for caller in _callers_of("on_train_begin"))
    return next((callbacks for callbacks in lists if source in callbacks), [])
