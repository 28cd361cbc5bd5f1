"""Counts the kernel's XLA compilations: python benchmarks/compilations.py"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

# XLA writes a file for each executable that it makes.
DUMPS = tempfile.TemporaryDirectory()
os.environ["XLA_FLAGS"] = f"--xla_dump_to={DUMPS.name}"

import contenders  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

from tfrs_logq import layers, losses  # noqa: E402

Calls = Iterator[tuple[layers.RetrievalLoss, contenders.Case]]


def negative_weights() -> Calls:
    for weight in np.linspace(1, 1.3, 20):
        loss = losses.BilateralSoftmax(negative_weight=weight)
        yield layers.RetrievalLoss(loss), contenders.Case(1024)


def hard_negatives() -> Calls:
    for count in range(3, 63, 3):
        yield layers.RetrievalLoss(num_hard_negatives=count), contenders.Case(1024)


def merged_sizes(steps: int) -> Calls:
    layer = layers.RetrievalLoss(remove_accidental_hits=True)
    for rows in np.random.default_rng(0).integers(200, 2049, steps):
        yield layer, contenders.Case(int(rows), zipf=True)


def executables() -> int:
    return len(list(Path(DUMPS.name).glob("*before_optimizations.txt")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, default=300, help="how many batch sizes to try")
    sizes = parser.parse_args().sizes
    print("| search | steps | compilations |")
    searches = {
        "weight": negative_weights(),
        "hardest": hard_negatives(),
        "size": merged_sizes(sizes),
    }
    for name, search in searches.items():
        before, calls = executables(), list(search)
        for layer, case in calls:
            given = contenders.batch(case, "")
            with tf.GradientTape() as tape:
                tape.watch(given["query_embeddings"])
                loss = layer(**given)
            tape.gradient(loss, given["query_embeddings"])
        print(f"| {name} | {len(calls)} | {executables() - before} |")


if __name__ == "__main__":
    main()
