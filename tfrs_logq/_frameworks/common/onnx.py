"""Converting a function of arrays to ONNX, with the converters that Keras 3 itself calls."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tfrs_logq._frameworks.records import Array

# The same on every back end, and old enough for ONNX Runtime 1.20.
OPSET = 18


class Job(NamedTuple):
    function: Callable[..., Array]
    layer: Any  # holds the function's weights
    examples: dict[str, NDArray]  # for each argument, by its name in the graph
    batched: list[str]  # the arguments that take any batch size

    def signature(self, any_size: object) -> list[tuple[tuple[Any, ...], Any, str]]:
        """The shape, dtype and name of each argument."""
        return [
            ((any_size, *x.shape[1:]) if name in self.batched else x.shape, x.dtype, name)
            for name, x in self.examples.items()
        ]


# Gives the bytes of an ONNX file.
Converter: TypeAlias = Callable[[Job], bytes]


# What the converters import, beside `onnx`, each with its oldest version that works.
PACKAGES: dict[str, tuple[int, ...]]
# They are tried in this order.
CONVERTERS: tuple[Converter, ...]


def take(table: Array, rows: Array) -> Array:
    """`table[rows]` in a form that converts well. `rows` may have any dtype."""
    return table[rows.astype("int32")]
