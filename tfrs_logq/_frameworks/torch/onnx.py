"""PyTorch has two exporters of its own.

The one on TorchScript is quicker, and keeps a recurrent layer's batch size free. The one on
`torch.export` knows more operations.
"""

import io
from collections.abc import Callable
from typing import Any

import keras
import torch

from tfrs_logq._frameworks.common.onnx import OPSET, Converter, Job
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


def _export(job: Job, function: Callable[..., Array], *file: io.BytesIO, **options: Any) -> Any:
    device = keras.ops.zeros(0).device
    tensors = tuple(torch.from_numpy(example).to(device) for example in job.examples.values())
    options |= {"input_names": list(job.examples), "opset_version": OPSET, "verbose": False}
    return torch.onnx.export(_Module(function, job.layer), tensors, *file, **options)


def _by_torchscript(job: Job) -> bytes:
    def traced(*arrays: Array) -> Array:
        with _PlainNormSizes():
            return job.function(*arrays)

    file, axes = io.BytesIO(), {name: {0: "batch"} for name in job.batched}
    _export(job, traced, file, dynamic_axes=axes, dynamo=False)
    return file.getvalue()


def _by_torch_export(job: Job) -> bytes:
    any_batch = {0: torch.export.Dim.DYNAMIC}
    shapes = tuple(any_batch if name in job.batched else None for name in job.examples)
    program = _export(job, job.function, dynamic_shapes=(shapes,), dynamo=True)
    return program.model_proto.SerializeToString()


PACKAGES: dict[str, tuple[int, ...]] = {"onnxscript": ()}
CONVERTERS: tuple[Converter, ...] = (_by_torchscript, _by_torch_export)
