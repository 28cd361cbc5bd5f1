"""Every use of a private part of PyTorch or of Keras's PyTorch back end.

`tests/_frameworks/test_private.py` has a test for each, so that an upgrade fails there and by name.
"""

from collections.abc import Callable
from typing import Any

import torch

from tfrs_logq._frameworks.records import Array

# In a `state_dict`, the path of each Keras variable follows this.
KERAS_PREFIX = "_torch_params."


def onednn_product(a: Array, b: Array) -> Array:
    """`a @ b` as `torch.compile` forms it. On AMD's CPUs, `@` takes up to twice as long."""
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")


def is_in_backward_pass() -> bool:
    return torch._C._current_graph_task_id() != -1


def set_parameters(layer: Any, parameters: dict[str, Array]) -> None:
    """Replaces Keras's list of a layer's parameters, which misses those of a symbolic build."""
    layer._torch_params = torch.nn.ParameterDict(parameters)


class MovedOnly(torch.nn.Module):
    """A module that `to` moves to another device, and never casts."""

    device: torch.device

    def move(self, device: torch.device) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Array], Array], recurse: bool = True) -> "MovedOnly":
        self.move(fn(torch.zeros(0, dtype=torch.int64, device=self.device)).device)
        return self


def hide_from_ddp(model: Any, names: list[str]) -> None:
    """DDP will neither broadcast these parameters nor average their gradients."""
    hidden = {*getattr(model, "_ddp_params_and_buffers_to_ignore", ()), *names}
    object.__setattr__(model, "_ddp_params_and_buffers_to_ignore", sorted(hidden))


def keep_out_of_ddp(model: Any) -> None:
    """Keras will take the model for its own DDP wrapper."""
    object.__setattr__(model, "ddp_model", model)
