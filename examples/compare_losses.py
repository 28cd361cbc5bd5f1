"""Trains one two-tower model under stock TFRS and under each corrected loss, and compares them.

The default data is MovieLens (GroupLens; Harper and Konstan 2015), and needs no download.
"""

import argparse
import os
import sys
import time
from typing import Any

# TFRS needs Keras 2, and TensorFlow reads both of these when it is imported.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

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
    sources = "ml-small (default), ml-100k, ml-1m, or a CSV, Parquet or GroupLens file"
    add("--data", default="ml-small", metavar="NAME_OR_PATH", help=sources)
    add("--user-column", help="the file's column of user ids, if its name is not a usual one")
    add("--item-column", help="the same for item ids")
    add("--time-column", help="the same for times")
    add("--time-format", help="for dates that are not ISO 8601, such as %%d/%%m/%%Y")
    add("--split", choices=["random", "time"], default="random", help="which fifth is held out")
    add("--epochs", type=positive_integer, default=10, help="default: %(default)s")
    add("--batch-size", type=positive_integer, default=2048, help="default: %(default)s")
    add("--seed", type=int, default=0, help="fixes the split, the weights and the batches")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    try:
        log = datasets.load(
            options.data,
            user_column=options.user_column,
            item_column=options.item_column,
            time_column=options.time_column,
            time_format=options.time_format,
        )
        train, test = datasets.split(log, by=options.split, seed=options.seed)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(
        f"{log.num_users:,} users, {log.num_items:,} items, "
        f"{len(train.pairs):,} training rows, {len(test.pairs):,} test rows",
        flush=True,
    )

    def row(name: str, users: np.ndarray, items: np.ndarray, seconds: float) -> str:
        scores = evaluation.evaluate(users, items, test.pairs, exclude=train.pairs)
        return f"{name:22}" + "".join(f"{scores[key]:13.4f}" for key in METRICS) + f"{seconds:9.1f}"

    counts = np.bincount(train.pairs[:, 1], minlength=log.num_items)
    rows = [row("most popular", np.ones((log.num_users, 1)), counts[:, None], 0)]
    for name, (task, q) in contenders(counts).items():
        tf.keras.utils.set_random_seed(options.seed % 2**32)
        model = TwoTower(log, task, q)
        seconds = fit(name, model, train.pairs, options)
        users, items = model.users(tf.range(log.num_users)), model.items(tf.range(log.num_items))
        rows.append(row(name, users, items, seconds))

    print(f"\n{'method':22}" + "".join(f"{key:>13}" for key in METRICS) + f"{'seconds':>9}")
    print("\n".join(rows))
    print("\nSeconds are all of model.fit, tracing and compilation included.")


if __name__ == "__main__":
    main()
