"""Converting a function of arrays to ONNX, with the converters that Keras 3 itself calls."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from tfrs_logq._frameworks.records import Array

# From a function, the layer that holds its weights, an example and a name for each argument, and
# the number of leading arguments that take any batch size, to the bytes of an ONNX file.
Converter: TypeAlias = Callable[[Callable[..., Array], Any, list[NDArray], list[str], int], bytes]


class Onnx(Protocol):
    # What the converters import, beside `onnx`.
    PACKAGES: tuple[str, ...]
    # They are tried in this order.
    CONVERTERS: tuple[Converter, ...]

    def take(self, table: Array, rows: Array) -> Array:
        """`table[rows]` in a form that converts well. `rows` may have any dtype."""
