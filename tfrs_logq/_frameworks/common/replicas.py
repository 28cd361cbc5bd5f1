"""Collectives over the replicas of a training step. The defaults are for one replica."""

from tfrs_logq._frameworks.records import Array


def count() -> int:
    """How many replicas run the calling code in step."""
    return 1


def count_in_reach() -> int:
    """`count`, for `cross_replica=True`. It raises where `gather` would miss some."""
    return 1


def index() -> Array:
    return 0


def gather(x: Array) -> Array:
    """Every replica's `x`, joined along the first axis."""
    return x


def total(x: Array) -> Array:
    return x


def divisor(x: Array) -> Array:
    """What a mean divides by, given this replica's number of rows.

    Where the replicas' gradients are averaged, as DDP does, each divides by its own rows.
    """
    return x


def pooled(x: Array) -> tuple[Array, int]:
    """The rows to update state with, and how many rows of the global batch each stands for.

    These are all replicas' rows or, where they are out of reach, this replica's own.
    """
    return x, 1
