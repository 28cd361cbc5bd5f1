"""Measures the memory and time of `group_by_query`: python benchmarks/grouping_cost.py

It runs in a fresh process. Memory is how far the process's peak, as Linux reports it, rises
above what it held once the input existed and a small dataset had been grouped. It is given after
one epoch and after the last, because the allocator keeps some of what each epoch frees.
"""

import argparse
import time

import numpy as np
import tensorflow as tf
from process_memory import in_fresh_process, peak_rise

from tfrs_logq.sampling import group_by_query

NUM_FEATURES = 8
BATCH_SIZE = 1024
EPOCHS = 10


def make_rows(num_rows: int) -> tf.data.Dataset:
    """About 20 rows per query."""
    values = np.random.default_rng(0).integers(num_rows // 20, size=(NUM_FEATURES, num_rows))
    return tf.data.Dataset.from_tensor_slices({str(i): column for i, column in enumerate(values)})


def measure(num_rows: int, by_function: bool) -> str:
    group = group_by_query((lambda row: row["0"]) if by_function else "0", BATCH_SIZE)
    list(make_rows(64).apply(group))
    rows = make_rows(num_rows)
    rise = peak_rise()
    start = time.perf_counter()
    batches = rows.apply(group)
    next(iter(batches))
    first = time.perf_counter() - start

    peaks = []
    start = time.perf_counter()
    for _ in range(EPOCHS):
        for _ in batches:
            pass
        peaks.append(rise())
    epoch = (time.perf_counter() - start) / EPOCHS
    own = num_rows * NUM_FEATURES * 8 / 2**20
    name = f"{num_rows:,} rows, by a {'function' if by_function else 'key'}"
    memory = " | ".join(f"{peak:,.0f} ({peak / own:.1f}x)" for peak in (peaks[0], peaks[-1]))
    return f"| {name} | {first:.2f} | {epoch:.2f} | {memory} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=600_000)
    parser.add_argument("--function", action="store_true", help="pass `query_id` as a function")
    args = parser.parse_args()

    print("| input | first batch, s | epoch, s | MiB (times the rows' bytes) | after the last |")
    print(in_fresh_process(measure, args.rows, args.function))


if __name__ == "__main__":
    main()
