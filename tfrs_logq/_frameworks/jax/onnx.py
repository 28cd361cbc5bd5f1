"""jax2onnx converts a JAX function."""

from collections.abc import Callable
from typing import Any

import jax
from numpy.typing import NDArray

from tfrs_logq._frameworks.protocol.onnx import Converter
from tfrs_logq._frameworks.records import Array


def take(table: Array, rows: Array) -> Array:
    return table[rows.astype("int32")]


def _convert(
    function: Callable[..., Array],
    layer: Any,
    examples: list[NDArray],
    names: list[str],
    num_batched: int,
) -> bytes:
    import jax2onnx

    signature = [
        jax.ShapeDtypeStruct(("batch", *x.shape[1:]) if i < num_batched else x.shape, x.dtype)
        for i, x in enumerate(examples)
    ]
    return jax2onnx.to_onnx(function, signature, input_names=names).SerializeToString()


PACKAGES: tuple[str, ...] = ("jax2onnx",)
CONVERTERS: tuple[Converter, ...] = (_convert,)
