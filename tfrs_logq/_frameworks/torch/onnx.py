"""PyTorch has two exporters of its own.

The one on TorchScript is quicker, and keeps a recurrent layer's batch size free. The one on
`torch.export` knows more operations.
"""

import io
from collections.abc import Callable
from typing import Any

import keras
import torch
from numpy.typing import NDArray

from tfrs_logq._frameworks.protocol.onnx import Converter
from tfrs_logq._frameworks.records import Array


def take(table: Array, rows: Array) -> Array:
    return torch.nn.functional.embedding(rows.long(), table)


class _Module(torch.nn.Module):
    def __init__(self, function: Callable[..., Array], layer: Any) -> None:
        super().__init__()
        # The exporters look for the weights among the submodules.
        self.function, self.layer = function, layer
        self.eval()

    def forward(self, *arrays: Array) -> Array:
        return self.function(*arrays)


class _PlainNormSizes(torch.overrides.TorchFunctionMode):
    """TorchScript traces the sizes that Keras gives `layer_norm`, and then cannot export them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.layer_norm:
            args = (args[0], tuple(map(int, args[1])), *args[2:])
        return func(*args, **(kwargs or {}))


def _tensors(examples: list[NDArray]) -> tuple[Array, ...]:
    device = keras.ops.zeros(0).device
    return tuple(torch.from_numpy(example).to(device) for example in examples)


def _by_torchscript(
    function: Callable[..., Array],
    layer: Any,
    examples: list[NDArray],
    names: list[str],
    num_batched: int,
) -> bytes:
    def traced(*arrays: Array) -> Array:
        with _PlainNormSizes():
            return function(*arrays)

    file = io.BytesIO()
    torch.onnx.export(
        _Module(traced, layer),
        _tensors(examples),
        file,
        input_names=names,
        dynamic_axes={name: {0: "batch"} for name in names[:num_batched]},
        dynamo=False,
    )
    return file.getvalue()


def _by_torch_export(
    function: Callable[..., Array],
    layer: Any,
    examples: list[NDArray],
    names: list[str],
    num_batched: int,
) -> bytes:
    shapes = [{0: torch.export.Dim.DYNAMIC}] * num_batched + [None] * (len(names) - num_batched)
    program = torch.onnx.export(
        _Module(function, layer),
        _tensors(examples),
        input_names=names,
        dynamic_shapes=(tuple(shapes),),
        dynamo=True,
        verbose=False,
    )
    return program.model_proto.SerializeToString()


PACKAGES: tuple[str, ...] = ("onnxscript",)
CONVERTERS: tuple[Converter, ...] = (_by_torchscript, _by_torch_export)
