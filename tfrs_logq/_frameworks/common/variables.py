"""State that is no weight: it may change its size, and it keeps all 64 bits."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from tfrs_logq import _callers
from tfrs_logq._frameworks.records import Array, Size

Variable: TypeAlias = Any


class Store:
    """Makes one layer's variables, and knows where they live. Keras does not look into it.

    By default, each process holds all of its state.
    """

    add: Callable[[str, np.ndarray, bool], Variable]  # `(path, value, resizable)`

    def __init__(self, layer: Any) -> None:
        self._leaves: list[Leaf] = []

    def unlisted(self) -> list[Any]:
        """What to add to the layer's `variables`. Only a state tree allows sizes that change."""
        return self._leaves if _callers.is_state_tree() else []

    def require_reachable(self, owner: str) -> None:
        """Raises if the calling code runs where these variables are out of its reach."""

    def nearby(self) -> AbstractContextManager[object]:
        """For work on a whole variable, which should not travel in each step."""
        return nullcontext()

    def exclusive(self, name: str, *inputs: Array) -> AbstractContextManager[object]:
        """A block that runs alone among those of this `name`, and reads only `inputs` and state."""
        return nullcontext()


read: Callable[[Variable], Array]
take: Callable[[Variable, Array], Array]  # at positions
assign: Callable[[Variable, Array], None]
scatter: Callable[[Variable, Array, Array], None]  # positions, then values
shape: Callable[[Variable], tuple[int | None, ...]]
length: Callable[[Variable], Size]
to_numpy: Callable[[Variable], np.ndarray]
load: Callable[[Variable, np.ndarray], None]  # `assign` from the host, and of any size
find: Callable[[Variable, Array], Array]  # `xp.find`, at a cost that hardly grows with the variable


def is_native(value: object) -> bool:
    """Whether this is one of the framework's own variables, which a layer can hold as it is."""
    return False


def adopted(value: Any) -> Any:
    """A Keras variable that shares the memory of a framework's parameter, or else `value`."""
    return value


def list_weights(layer: Any, parts: list[Any]) -> None:
    """Puts the weights of a layer's parts in the framework's own lists, under stable keys."""


@dataclasses.dataclass
class Leaf:
    """As much of a Keras variable as Keras 3's state tree asks for."""

    path: str
    current: Callable[[], Any]
    numpy: Callable[[], np.ndarray]
    assign: Callable[[Any], object]
    trainable: bool = False

    @property
    def value(self) -> Any:
        return self.current()
