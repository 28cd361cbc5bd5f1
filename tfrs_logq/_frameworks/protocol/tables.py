"""Reading and writing a few rows of a large weight, at a cost that does not grow with it."""

from typing import Any, Protocol, TypeAlias

from tfrs_logq._frameworks.records import Array

Weight: TypeAlias = Any


class Tables(Protocol):
    def expose(self, layer: Any, weights: dict[str, Weight]) -> None:
        """Lists a layer's weights wherever the framework keeps a list of its own."""

    def value(self, weight: Weight) -> Array:
        """The framework's own object, which is no copy."""

    def take(self, weight: Weight, rows: Array) -> Array:
        """`weight[rows]`, for a result that needs no gradient."""

    def read(self, weight: Weight, rows: Array, sparse: bool) -> Array:
        """`weight[rows]`. Its gradient is dense unless `sparse` allows otherwise."""
