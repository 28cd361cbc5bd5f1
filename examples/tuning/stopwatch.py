"""Keeps a trial within its time."""

import math
import statistics
from collections.abc import Callable

import optuna

# A trial's length is forecast from this many steps.
TIMED_STEPS = 8
OUT_OF_TIME = "out of time"


class Stopwatch:
    """Times some fits in a row, and stops them once it is clear that they will take too long.

    It leaves out each one's first step, whose tracing would cost some methods more than others.
    """

    def __init__(
        self, clock: Callable[[], float], allowance: float = math.inf, num_fits: int = 1
    ) -> None:
        self._clock, self._allowance, self._fits_left = clock, allowance, num_fits
        self._start = self._latest = clock()
        self._durations: list[float] | None = None

    @property
    def seconds(self) -> float:
        return self._clock() - self._start

    def __call__(self, done: float) -> None:
        before, self._latest = self._latest, self._clock()
        if self._durations is None:
            self._start, self._durations = self._start + self._latest - before, []
        else:
            self._durations.append(self._latest - before)
        needed = 0.0
        if len(self._durations) == TIMED_STEPS:
            steps_left = (TIMED_STEPS + 1) / done * (self._fits_left - done)
            # The median leaves out the checks, and late compilations.
            needed = statistics.median(self._durations) * steps_left
        if done == 1:
            self._durations, self._fits_left = None, self._fits_left - 1
        elif self.seconds + needed > self._allowance:
            raise optuna.TrialPruned(OUT_OF_TIME)
