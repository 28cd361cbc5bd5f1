"""Times `sequences`, `histories` and `split` against `np.lexsort`: python benchmarks/log_speed.py

The log is synthetic: 100 rows per user on average, long-tailed in users and items, with times in
seconds over three years. Memory is the peak of what a call allocates, its result included.
"""

import argparse
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from timing import ratio, seconds

from tfrs_logq.datasets import Interactions, histories, sequences, split

START, SPAN = 1_600_000_000, 10**8
CALLS: dict[str, Callable[[Interactions], object]] = {
    "sequences(log, 50)": partial(sequences, length=50),
    "histories(log, 50)": partial(histories, length=50),
    'histories(log, 20, per="row")': partial(histories, length=20, per="row"),
    'split(log, by="last", unit="row", count=2)': partial(split, by="last", unit="row", count=2),
    'split(log, by="time", unit="row", at=...)': partial(
        split, by="time", unit="row", at=START + 0.8 * SPAN
    ),
    'split(log, by="item")': partial(split, by="item"),
    'split(log, by="last")': partial(split, by="last"),
}


def make_log(num_rows: int, order: str) -> Interactions:
    random = np.random.default_rng(0)
    size = num_rows // 100
    pairs = (size * random.random((num_rows, 2)) ** 2).astype(np.int64)
    times = START + random.integers(SPAN, size=num_rows)
    if order != "random":
        rows = np.argsort(times) if order == "time" else np.argsort(pairs[:, 0] * SPAN + times)
        pairs, times = pairs[rows], times[rows]
    return Interactions(pairs, np.arange(size), np.arange(size), times)


def memory(call: Callable[[], object]) -> str:
    tracemalloc.start()
    result = call()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return f"{kept / 2**20:,.0f} | {peak / 2**20:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--order", choices=["random", "time", "user"], default="random")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    log = make_log(args.rows, args.order)
    assert log.timestamps is not None
    steps: dict[str, Callable[[], object]] = {}
    steps["np.lexsort"] = partial(np.lexsort, (log.timestamps, log.pairs[:, 0]))
    steps["np.ones((rows, 20))"] = partial(np.ones, (args.rows, 20))
    steps |= {name: partial(call, log) for name, call in CALLS.items()}
    rounds = [{name: seconds(step) for name, step in steps.items()} for _ in range(args.rounds)]
    times = {name: [round_[name] for round_ in rounds] for name in steps}
    print("| call | seconds | times np.lexsort | result, MiB | peak, MiB |")
    for name, step in steps.items():
        against = ratio(times[name], times["np.lexsort"])
        print(f"| {name} | {np.median(times[name]):.2f} | {against} | {memory(step)} |")


if __name__ == "__main__":
    main()
