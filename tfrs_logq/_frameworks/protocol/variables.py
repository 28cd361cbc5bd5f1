"""State that is no weight: it may change its size, and it keeps all 64 bits."""

from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import numpy as np

from tfrs_logq._frameworks.records import Array, Size

Variable: TypeAlias = Any


class Store(Protocol):
    """Makes one layer's variables, and knows where they live. Keras does not look into it."""

    def add(self, path: str, value: np.ndarray, resizable: bool) -> Variable: ...

    def unlisted(self) -> list[Any]:
        """What to add to the layer's `variables`."""

    def require_reachable(self, owner: str) -> None:
        """Raises if the calling code runs where these variables are out of its reach."""

    def nearby(self) -> AbstractContextManager[object]:
        """For work on a whole variable, which should not travel in each step."""

    def exclusive(self, name: str, *inputs: Array) -> AbstractContextManager[object]:
        """A block that runs alone among those of this `name`, and reads only `inputs` and state."""


class Variables(Protocol):
    def store_for(self, layer: Any) -> Store: ...
    def read(self, variable: Variable) -> Array: ...
    def take(self, variable: Variable, positions: Array) -> Array: ...
    def assign(self, variable: Variable, value: Array) -> None: ...
    def scatter(self, variable: Variable, positions: Array, values: Array) -> None: ...
    def shape(self, variable: Variable) -> tuple[int | None, ...]: ...
    def length(self, variable: Variable) -> Size: ...
    def to_numpy(self, variable: Variable) -> np.ndarray: ...

    def find(self, variable: Variable, wanted: Array) -> Array:
        """`xp.find` in a sorted variable, at a cost that hardly grows with it."""

    def load(self, variable: Variable, value: np.ndarray) -> None:
        """`assign` from the host, and of any size."""

    def is_native(self, value: object) -> bool:
        """Whether this is one of the framework's own variables, which a layer can hold as it is."""

    def adopted(self, value: Any) -> Any:
        """A Keras variable that shares the memory of a framework's parameter, or else `value`."""

    def list_weights(self, layer: Any, parts: list[Any]) -> None:
        """Puts the weights of a layer's parts in the framework's own lists, under stable keys."""
