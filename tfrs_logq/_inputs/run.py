"""Hands a checked batch to the core, with the framework's kernel and replicas."""

from tfrs_logq._core import reduction
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._core.formula import Formula
from tfrs_logq._core.step import Losses, Step
from tfrs_logq._runtime import launch, replicas


def step(formula: Formula, batch: Batch, pool: Pool, options: Options) -> Step:
    return Step(formula, batch, pool, options, launch.kernel)


def losses(step: Step, batch: Batch, kind: str) -> Losses:
    """`kind` is a Keras reduction."""
    return step.losses(reduction.of(kind, batch.weights, batch.is_real, replicas.divisor))
