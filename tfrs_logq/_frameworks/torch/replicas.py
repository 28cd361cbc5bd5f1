"""Collectives under `torch.distributed`. Only `cross_replica=True` leads to one."""

from typing import Any

import torch
from torch import distributed

from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.torch import arrays as xp


def has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def count() -> int:
    return distributed.get_world_size() if has_group() else 1


count_in_reach = count


def index() -> int:
    return 0 if count() == 1 else distributed.get_rank()


def _from_each(x: Array) -> list[Array]:
    parts = [torch.empty_like(x) for _ in range(count())]
    distributed.all_gather(parts, x.contiguous())
    return parts


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(state: Any, x: Array) -> Array:
        lengths = torch.cat(_from_each(torch.tensor([len(x)], device=x.device))).tolist()
        state.own = slice(sum(lengths[: index()]), sum(lengths[: index() + 1]))
        parts = _from_each(xp.pad(x, max(lengths)))
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])

    @staticmethod
    def backward(state: Any, upstream: Array) -> Array:
        return total(upstream)[state.own]


def gather(x: Array) -> Array:
    return x if count() == 1 else _Gather.apply(x)


def total(x: Array) -> Array:
    if count() == 1:
        return x
    result = xp.asarray(x).clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(result)
    return result if xp.is_array(x) else int(result)


def pooled(x: Array) -> tuple[Array, int]:
    """Each process counts its own rows, and takes each for one row of every process."""
    return x, count()
