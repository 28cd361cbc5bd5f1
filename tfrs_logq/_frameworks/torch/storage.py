"""State is held as it is, in parameters without gradients, so `state_dict` and `to` reach it."""

from typing import Any

import keras
import numpy as np
import torch

from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.torch import arrays as xp

value = xp.asarray


def encoded(x: Array) -> Array:
    return x


def decoded(stored: Array, dtype: str) -> Array:
    return stored


def track(layer: Any, variable: keras.Variable) -> None:
    layer.torch_params[variable.path] = variable.value


def replace(variable: keras.Variable, stored: np.ndarray) -> None:
    variable.value.data = torch.tensor(stored, device=variable.value.device)


def assign(variable: keras.Variable, stored: Array, is_stateless: bool) -> None:
    variable.assign(stored)


def scatter(variable: keras.Variable, positions: Array, stored: Array, is_stateless: bool) -> None:
    table = variable.value
    where, stored = (positions.to(table.device),), stored.to(table.device)
    if is_stateless:
        variable.assign(table.index_put(where, stored))
    else:
        table.index_put_(where, stored)
