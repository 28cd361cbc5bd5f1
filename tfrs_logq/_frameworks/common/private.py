"""Private parts of Keras 3 that both folders use, tested in `tests/_frameworks/test_private.py`."""

from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

__all__ = ["in_stateless_scope", "in_symbolic_scope"]
