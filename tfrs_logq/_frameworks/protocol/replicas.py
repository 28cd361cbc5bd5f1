"""Collectives over the replicas of a training step. On one device each is the plain thing."""

from typing import Protocol

from tfrs_logq._frameworks.records import Array


class Replicas(Protocol):
    def count(self) -> int:
        """How many replicas run the calling code in step."""

    def count_in_reach(self) -> int:
        """`count`, for `cross_replica=True`. It raises where `gather` would miss some."""

    def index(self) -> Array: ...

    def gather(self, x: Array) -> Array:
        """Every replica's `x`, joined along the first axis."""

    def total(self, x: Array) -> Array: ...

    def divisor(self, x: Array) -> Array:
        """What a mean divides by, given this replica's number of rows."""

    def pooled(self, x: Array) -> tuple[Array, int]:
        """The rows to update state with, and how many rows of the global batch each stands for.

        These are all replicas' rows or, where they are out of reach, this replica's own.
        """
