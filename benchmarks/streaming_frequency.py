"""StreamingFrequency against the step-gap estimator: `python benchmarks/streaming_frequency.py`.

The stream is Zipf over 100,000 items. After 300 batches of 4096, the ranks are dealt anew.
"""

import time
from collections.abc import Iterator
from typing import Protocol

import numpy as np
import tensorflow as tf

from tfrs_logq.frequency import StreamingFrequency

NUM_ITEMS, BATCH_SIZE, SHIFT = 100_000, 4096, 300
NUM_BUCKETS, NUM_HASHES = 2**18, 4
REPORTED_STEPS = (1, 10, SHIFT, SHIFT + 10, SHIFT + 50, SHIFT + 100, 2 * SHIFT)
TARGET = 0.15


class Estimator(Protocol):
    def update(self, ids: np.ndarray) -> None: ...

    def estimate(self, ids: np.ndarray) -> np.ndarray: ...


class DecayedCounts:
    def __init__(self, layer: StreamingFrequency) -> None:
        self.update = tf.function(lambda ids: layer(ids, training=True))
        self.estimate = tf.function(lambda ids: layer(ids, training=False))


class StepGaps:
    """Yi et al. 2019: a moving average of the steps between a bucket's hits, for several hashes.

    With `every_copy`, each further copy of an id in a batch counts as a gap of 0, so that the gap
    can fall below one step. Otherwise an id is hit at most once per batch.
    """

    def __init__(self, rate: float, every_copy: bool, first_gap: float = 100) -> None:
        self._rate, self._every_copy, self._step = rate, every_copy, 0
        # Ideal hashes, and as much memory as the layer's default.
        buckets = np.random.default_rng(0).integers(NUM_BUCKETS, size=(NUM_ITEMS, NUM_HASHES))
        self._cells = buckets + NUM_BUCKETS * np.arange(NUM_HASHES)
        self._last_hit = np.zeros(NUM_BUCKETS * NUM_HASHES)
        self._gap = np.full(NUM_BUCKETS * NUM_HASHES, float(first_gap))

    def update(self, ids: np.ndarray) -> None:
        self._step += 1
        cells, copies = np.unique(self._cells[ids], return_counts=True)
        gap = self._gap[cells]
        gap += self._rate * (self._step - self._last_hit[cells] - gap)
        self._gap[cells] = gap * (1 - self._rate) ** (copies - 1) if self._every_copy else gap
        self._last_hit[cells] = self._step

    def estimate(self, ids: np.ndarray) -> np.ndarray:
        # Collisions only shorten gaps, so the longest is the best.
        return np.minimum(1 / (BATCH_SIZE * self._gap[self._cells[ids]].max(1)), 1)


def stream(exponent: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of ids, with their true probabilities."""
    random = np.random.default_rng(0)
    p = np.arange(1.0, NUM_ITEMS + 1) ** -exponent
    p /= p.sum()
    for _ in range(2):
        items = random.permutation(NUM_ITEMS)
        for ranks in random.choice(NUM_ITEMS, (SHIFT, BATCH_SIZE), p=p):
            yield items[ranks], p[ranks]


def median_errors(estimator: Estimator, exponent: float) -> np.ndarray:
    """For each batch, just counted as in training, the median |log(estimate / true)|."""
    errors = []
    for ids, p in stream(exponent):
        estimator.update(ids)
        errors.append(np.median(np.abs(np.log(estimator.estimate(ids) / p))))
    return np.array(errors)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_errors(name: str, errors: np.ndarray) -> None:
    last_miss = np.flatnonzero(errors >= TARGET).max(initial=0) + 1
    recovery = "never" if last_miss == len(errors) else last_miss + 1 - SHIFT
    print_row(name, *(f"{errors[step - 1]:.3f}" for step in REPORTED_STEPS), recovery)


def compare_accuracy(exponent: float) -> None:
    print(f"\nMedian |log(estimate / true)| by batch, Zipf exponent {exponent}")
    print_row("estimator", *REPORTED_STEPS, f"batches from the shift to under {TARGET}")
    print_errors("defaults", median_errors(DecayedCounts(StreamingFrequency()), exponent))
    for half_life in (50_000, 800_000):
        layer = StreamingFrequency(half_life=half_life)
        print_errors(f"half_life={half_life}", median_errors(DecayedCounts(layer), exponent))
    for every_copy in (False, True):
        # The rival is tuned on the very figure that is reported.
        runs = {
            (rate, gap): median_errors(StepGaps(rate, every_copy, gap), exponent)
            for rate in (0.01, 0.03, 0.1, 0.3)
            for gap in (10, 100)
        }
        (rate, gap), errors = min(runs.items(), key=lambda run: run[1][SHIFT - 1])
        hits = "every copy" if every_copy else "once per batch"
        print_errors(f"step gaps, {hits}, rate {rate}, first gap {gap}", errors)


def compare_step_times() -> None:
    print("\nMedian time of a training step in `tf.function`, and its ratio to the first row's")
    print_row("num_buckets", "batch", "XLA", "ms", "ratio")
    settings = [(2**power, BATCH_SIZE, xla) for xla in (False, True) for power in (14, 18, 22)]
    settings.append((2**18, 4 * BATCH_SIZE, False))
    steps = []
    for num_buckets, _, xla in settings:
        layer = StreamingFrequency(num_buckets)
        steps.append(tf.function(lambda ids, f=layer: f(ids, training=True), jit_compile=xla))
    draws = np.concatenate([ids for ids, _ in stream(1.0)])
    seconds = np.zeros((100, len(settings)))
    # Interleaved, so that other load on the machine slows all rows alike.
    for repeat, row in np.ndindex(seconds.shape):
        size = settings[row][1]
        ids = tf.constant(draws[repeat * size :][:size])
        start = time.perf_counter()
        steps[row](ids).numpy()
        seconds[repeat, row] = time.perf_counter() - start
    medians = np.median(seconds, 0)
    for setting, median in zip(settings, medians, strict=True):
        print_row(*setting, f"{1000 * median:.2f}", f"{median / medians[0]:.2f}")


if __name__ == "__main__":
    compare_accuracy(1.0)
    compare_accuracy(0.7)
    compare_step_times()
