"""Hands a checked batch to the core, with the framework's kernel and replicas."""

import math
from typing import Any

from tfrs_logq._core import kernel, reduction
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._core.formula import Formula
from tfrs_logq._core.step import Losses, Step
from tfrs_logq._frameworks import Array, context, launch, replicas, xp


def _launched(*arguments: Any) -> kernel.Solution:
    return launch.kernel(kernel, *arguments)


def losses(formula: Formula, batch: Batch, pool: Pool, options: Options, kind: str) -> Losses:
    """`kind` is a Keras reduction."""
    if context.lacks_sizes(batch.weights):
        rows = batch.weights * math.nan
        return Losses(rows if kind == "none" else xp.sum(rows), rows)
    reduce = reduction.of(kind, batch.weights, batch.is_real, replicas.divisor)
    with xp.no_autocast(batch.weights):
        return Step(formula, batch, pool, options, _launched).losses(reduce)


def radii(formula: Formula, batch: Batch, pool: Pool, options: Options) -> tuple[Array, Array]:
    with xp.no_autocast(batch.weights):
        return Step(formula, batch, pool, options, _launched).radii()
