"""A sparse gradient is a sparse COO tensor."""

from typing import Any

import keras
import numpy as np
import torch

from tfrs_logq._frameworks.common.tables import Gradient, Weight
from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.torch import private, replicas

sqrt = torch.sqrt


def expose(layer: Any, weights: dict[str, Weight]) -> None:
    """Keras's own keys in `state_dict` hold the layer's name, which differs for each new layer."""
    private.set_parameters(layer, {name: weight.value for name, weight in weights.items()})


def uniform(shape: tuple[int, int], dtype: str, limit: float, seed: int) -> Array:
    numbers = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
    return numbers.uniform_(-limit, limit, generator=torch.Generator().manual_seed(seed))


def view(weight: Weight) -> np.ndarray:
    return weight.value.detach().numpy() if _is_on_host(weight) else weight.numpy()


def blank(shape: tuple[int, int], dtype: str) -> Array:
    # Unlike PyTorch's zeros, NumPy's take no memory until they are written.
    return torch.from_numpy(np.zeros(shape, dtype))


def load(weight: Weight, array: np.ndarray) -> None:
    values = torch.from_numpy(np.require(array, weight.dtype, ["C", "W"]))
    if _is_on_host(weight):
        weight.value.data = values
    else:
        weight.assign(values)


def _is_on_host(weight: Weight) -> bool:
    return type(weight.value.data) is torch.Tensor and weight.value.is_cpu


def read(weight: Weight, rows: Array, sparse: bool) -> Array:
    # DDP refuses a sparse gradient for a parameter that it looks after.
    sparse = sparse and (not replicas.has_group() or _is_outside_ddp(weight))
    return torch.nn.functional.embedding(rows.long(), weight.value, sparse=sparse)


@torch.no_grad()
def add(weight: Weight, values: Array) -> None:
    weight.assign_add(values)


@torch.no_grad()
def put(weight: Weight, rows: Array | None, values: Array) -> None:
    if rows is None:
        weight.assign(values)
    else:
        weight.value.index_copy_(0, rows, values)


def summed(gradient: Gradient) -> tuple[Array | None, Array]:
    if not gradient.is_sparse:
        return None, gradient
    gradient = gradient.coalesce()
    return gradient.indices()[0], gradient.values()


def sparse(rows: Array, values: Array, like: Gradient) -> Gradient:
    return torch.sparse_coo_tensor(rows[None], values, like.shape, check_invariants=False)


def dense(gradient: Gradient) -> Array:
    return gradient.to_dense()


def prepare_for_ddp(model: Any, tables: list[Weight]) -> None:
    # Keras wraps a model once, and never under `ModelParallel`.
    is_split = isinstance(keras.distribution.distribution(), keras.distribution.ModelParallel)
    is_due = replicas.has_group() and getattr(model, "ddp_model", model) is None and not is_split
    if not is_due or not tables:
        return
    for weight in tables:
        if not _is_outside_ddp(weight):
            weight.value._tfrs_logq_averaging = weight.value.register_hook(_averaged)
    taken = {id(weight.value) for weight in tables}
    # DDP refuses a model that leaves it nothing to train.
    if all(id(x) in taken or not x.requires_grad for x in model.parameters()):
        private.keep_out_of_ddp(model)
        taken = set(map(id, model.parameters()))
    for parameter in model.parameters():
        if id(parameter) in taken:
            torch.distributed.broadcast(parameter.detach(), 0)
    named = model.named_parameters(remove_duplicate=False)
    names = [name for name, parameter in named if id(parameter) in taken]
    # When Keras has built the model, it lists the weights again under their paths.
    private.hide_from_ddp(model, names + [private.KERAS_PREFIX + weight.path for weight in tables])


def _is_outside_ddp(weight: Weight) -> bool:
    return hasattr(weight.value, "_tfrs_logq_averaging")


def _averaged(gradient: Gradient) -> Gradient:
    """The mean over the processes, as DDP takes it. Its own sparse exchange needs `gloo`."""
    rows, values = summed(gradient / replicas.count())
    if rows is None:
        return replicas.total(values)
    return sparse(replicas.gather(rows), replicas.gather(values), gradient)
