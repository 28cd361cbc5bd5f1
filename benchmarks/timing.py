"""Times contenders in turns, which spreads the machine's drift over everyone."""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)


def seconds(step: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    return (time.perf_counter() - start) / repeats


def race(steps: Mapping[Name, Callable[[], object]], rounds: int) -> dict[Name, list[float]]:
    """Seconds per step in each round. Each step must have run once before."""
    repeats = {name: math.ceil(0.15 / seconds(step)) for name, step in steps.items()}
    times: dict[Name, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            times[name].append(seconds(step, repeats[name]))
    return times


def milliseconds(times: list[float]) -> str:
    return f"{1e3 * statistics.median(times):.2f}"


def ratio(above: list[float], below: list[float]) -> str:
    """The median and the range of the ratios within a round."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
