"""Times whole `model.fit` epochs against stock TFRS: python benchmarks/fit_speed.py FOLDER

The model is that of examples/compare_losses.py, and only its task differs.
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

import compare_losses  # Chooses Keras 2 before TensorFlow loads.

# isort: split
import numpy as np
import tensorflow as tf
from splits import read_split
from timing import ratio, seconds

STOCK = "stock TFRS, q by hand"
TASKS = {"stock": STOCK, "stock XLA": STOCK, "ours": "LogQSoftmax"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds the published train and test files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=8192)
    args = parser.parse_args()

    split = read_split(args.folder)
    rows = np.random.default_rng(0).permutation(split.train)
    ends = range(args.batch_size, len(rows), args.batch_size)
    batches = np.split(rows, ends)
    counts = np.bincount(rows[:, 1], minlength=split.num_items)
    models = {}
    for name, method in TASKS.items():
        task, q = compare_losses.contenders(counts)[method]
        models[name] = compare_losses.Model(split.num_users, split.num_items, task, q)
        models[name].compile("adam", jit_compile=name.endswith("XLA"))

    def times(some: list[np.ndarray]) -> dict[str, float]:
        dataset = tf.data.Dataset.from_tensors(np.concatenate(some)).rebatch(args.batch_size)
        return {name: seconds(partial(one.fit, dataset, verbose=0)) for name, one in models.items()}

    # Both sizes of batch, so that tracing and compiling stay out of the epochs.
    first = times(batches[:-1][:2] + batches[-1:])
    rounds = [times(batches) for _ in range(args.rounds)]
    epochs = {name: [one[name] for one in rounds] for name in models}
    print("| task | first three steps, s | an epoch, s | speed-up of ours: median (range) |")
    for name, own in epochs.items():
        speed_up = ratio(own, epochs["ours"])
        print(f"| {name} | {first[name]:.1f} | {statistics.median(own):.1f} | {speed_up} |")


if __name__ == "__main__":
    main()
