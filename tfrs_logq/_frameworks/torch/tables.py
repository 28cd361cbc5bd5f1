"""A sparse gradient is a sparse COO tensor."""

from typing import Any

import torch

from tfrs_logq._frameworks.protocol.tables import Weight
from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.torch import arrays as xp


def value(weight: Weight) -> Array:
    return weight.value


def take(weight: Weight, rows: Array) -> Array:
    return xp.take(weight.value, rows)


def read(weight: Weight, rows: Array, sparse: bool) -> Array:
    return torch.nn.functional.embedding(rows.long(), weight.value, sparse=sparse)


# Private


def expose(layer: Any, weights: dict[str, Weight]) -> None:
    """Keras's own keys in `state_dict` hold the layer's name, which differs for each new layer."""
    layer._torch_params = torch.nn.ParameterDict({k: w.value for k, w in weights.items()})
