"""Trains one two-tower model under stock TFRS and under each corrected loss, and compares them.

The default data is MovieLens (GroupLens; Harper and Konstan 2015), and needs no download.
If you copy this script, copy log_options.py with it.
"""

import argparse
import os
import sys
import time
from typing import Any

# TFRS needs Keras 2, and TensorFlow reads both of these when it is imported.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import log_options
import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs

from tfrs_logq import datasets, evaluation, frequency, losses, tasks

DIMENSIONS = 32
TEMPERATURE = 0.2
LEARNING_RATE = 0.01
METRICS = ("recall@20", "ndcg@20", "coverage@20")


class TwoTower(tfrs.Model):
    """Scores a user and an item by the cosine of their embeddings."""

    def __init__(
        self, log: datasets.Interactions, task: tfrs.tasks.Retrieval, q: np.ndarray | None
    ) -> None:
        super().__init__()
        self.users, self.items = tower(log.num_users), tower(log.num_items)
        self.task = task
        self.q = None if q is None else tf.constant(q, tf.float32)

    def compute_loss(self, pairs: tf.Tensor, training: bool = False) -> tf.Tensor:
        users, items = pairs[:, 0], pairs[:, 1]
        return self.task(
            self.users(users),
            self.items(items),
            candidate_ids=items,
            candidate_sampling_probability=None if self.q is None else tf.gather(self.q, items),
        )


def tower(size: int) -> tf.keras.Model:
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Embedding(size, DIMENSIONS), layers.UnitNormalization()])


def contenders(counts: np.ndarray) -> dict[str, tuple[tfrs.tasks.Retrieval, np.ndarray | None]]:
    """Each method's task, and the table of q for the one that must be given it by hand."""
    shared: dict[str, Any] = {"temperature": TEMPERATURE, "remove_accidental_hits": True}
    table = frequency.ItemFrequency.from_counts(np.arange(len(counts)), counts)
    methods = {
        "stock TFRS": (tfrs.tasks.Retrieval(**shared), None),
        "stock TFRS, q by hand": (tfrs.tasks.Retrieval(**shared), counts / counts.sum()),
    }
    for loss in (
        losses.LogQSoftmax(),
        losses.NoPositiveSoftmax(),
        losses.RefinedSoftmax(),
        # With its defaults, it would be NoPositiveSoftmax again.
        losses.BilateralSoftmax(negative_weight=1.05),
    ):
        task = tasks.Retrieval(loss=loss, frequency=table, merge_duplicates=True, **shared)
        methods[type(loss).__name__] = (task, None)
    return methods


def fit(name: str, model: TwoTower, pairs: np.ndarray, options: argparse.Namespace) -> float:
    """Trains the model and returns the seconds that it took."""
    random = np.random.default_rng(options.seed)
    # Whole batches are cut from an array, because shuffling row by row would dominate the times.
    epochs = tf.data.Dataset.from_generator(
        lambda: [random.permutation(pairs)], output_signature=tf.TensorSpec([None, 2], tf.int64)
    )

    def show(epoch: int, logs: dict[str, float]) -> None:
        print(f"\r{name}: epoch {epoch + 1}/{options.epochs}", end="", file=sys.stderr, flush=True)

    model.compile(optimizer=tf.keras.optimizers.Adam(LEARNING_RATE))
    start = time.perf_counter()
    model.fit(
        epochs.rebatch(options.batch_size),
        epochs=options.epochs,
        callbacks=[tf.keras.callbacks.LambdaCallback(on_epoch_end=show)],
        verbose=0,
    )
    print(file=sys.stderr)
    return time.perf_counter() - start


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--epochs", type=positive_integer, default=10, help="default: %(default)s")
    add("--batch-size", type=positive_integer, default=2048, help="default: %(default)s")
    add("--seed", type=int, default=0, help="fixes the split, the weights and the batches")
    log_options.add_to(parser)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    train, validation, test = log_options.read(options, options.seed)
    held_out = validation or test

    def row(name: str, users: np.ndarray, items: np.ndarray, seconds: float) -> str:
        scores = evaluation.evaluate(users, items, held_out.pairs, exclude=train.pairs)
        return f"{name:22}" + "".join(f"{scores[key]:13.4f}" for key in METRICS) + f"{seconds:9.1f}"

    counts = np.bincount(train.pairs[:, 1], minlength=train.num_items)
    rows = [row("most popular", np.ones((train.num_users, 1)), counts[:, None], 0)]
    for name, (task, q) in contenders(counts).items():
        tf.keras.utils.set_random_seed(options.seed % 2**32)
        model = TwoTower(train, task, q)
        seconds = fit(name, model, train.pairs, options)
        users = model.users(tf.range(train.num_users))
        items = model.items(tf.range(train.num_items))
        rows.append(row(name, users, items, seconds))

    print(f"\n{'method':22}" + "".join(f"{key:>13}" for key in METRICS) + f"{'seconds':>9}")
    print("\n".join(rows))
    print(f"\nScores are on the {held_out.name} part.")
    print("Seconds are all of model.fit, tracing and compilation included.")


if __name__ == "__main__":
    main()
