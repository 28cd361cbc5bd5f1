"""A search for settings that are few, and whose score has one peak."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

Point = tuple[float, ...]


class Axis(NamedTuple):
    name: str
    values: Sequence[float]
    start: float


def climb(score: Callable[[Point], float], axes: Sequence[Axis]) -> tuple[Point, float]:
    """Steps along each axis while that helps, and scores no point twice."""
    score = functools.cache(score)
    best, before = tuple(axis.start for axis in axes), None
    while best != before:
        before = best
        for at, axis in enumerate(axes):
            for values in axis.values, axis.values[::-1]:
                for value in values[values.index(best[at]) + 1 :]:
                    point = (*best[:at], value, *best[at + 1 :])
                    if not score(best) < score(point):
                        break
                    best = point
    return best, score(best)
