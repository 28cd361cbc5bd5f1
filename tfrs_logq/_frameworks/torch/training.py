"""On PyTorch, a tower runs eagerly on any shape, and each DDP process has data of its own."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import torch

from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.torch import replicas


def compile_tower(call: Any) -> Any:
    """The loss is kept out of `torch.compile`, and with it the towers that it calls."""
    return torch.compile(call)


def inference(function: Callable[[Any], Any], layer: Any) -> Callable[[Any], Any]:
    return torch.no_grad()(function)


def with_known_dtype(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int64) if array.dtype.kind == "u" and array.itemsize > 1 else array


def from_host(array: np.ndarray) -> Array:
    # A copy, since PyTorch takes no array that is read-only or runs backwards.
    return keras.ops.convert_to_tensor(np.array(array))


def copy_of(weight: Any) -> Array:
    return weight.value.detach().clone()


def from_all_processes(value: Any) -> list[Any]:
    values = [value] * replicas.count()
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value)
    return values
