"""Trains one two-tower model under stock TFRS and under each corrected loss, and compares them.

The default data is MovieLens (GroupLens; Harper and Konstan 2015), and needs no download.
If you copy this script, copy log_options.py and the folder tuning with it.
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
from tuning import command, dial, scores
from tuning.contest import VALIDATION_SCORE, Outcome
from tuning.rankers import GOAL, Run, most_popular
from tuning.towers import tower

from tfrs_logq import datasets, frequency, losses, tasks

DIMENSIONS = 32
TEMPERATURE = 0.2
LEARNING_RATE = 0.01
NEGATIVE_WEIGHT = 1.05
EPOCHS = 10


class Model(tfrs.Model):
    """Scores a user and an item by the cosine of their embeddings."""

    def __init__(
        self, num_users: int, num_items: int, task: tfrs.tasks.Retrieval, q: np.ndarray | None
    ) -> None:
        super().__init__()
        self.users, self.items = tower(num_users, DIMENSIONS), tower(num_items, DIMENSIONS)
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
        losses.BilateralSoftmax(negative_weight=NEGATIVE_WEIGHT),
    ):
        task = tasks.Retrieval(loss=loss, frequency=table, **shared)
        methods[type(loss).__name__] = (task, None)
    return methods


def fit(name: str, model: Model, pairs: np.ndarray, options: argparse.Namespace, seed: int) -> Run:
    random = np.random.default_rng(seed)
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
    seconds = time.perf_counter() - start
    users, items = (t(tf.range(t.layers[0].input_dim)).numpy() for t in (model.users, model.items))
    return Run(users, items, seconds)


def untuned(
    train: datasets.Interactions, held_out: np.ndarray, options: argparse.Namespace, seeds: range
) -> Outcome:
    pairs, sizes = train.pairs, (train.num_users, train.num_items)
    popular = most_popular(pairs, *sizes)
    results = [scores.scored("most popular", [scores.Entry(popular, held_out, pairs)], {})]
    shared = {"temperature": TEMPERATURE, "learning_rate": LEARNING_RATE, "epochs": options.epochs}
    for name, (task, q) in contenders(popular.items[:, 0]).items():
        entries = []
        for seed in seeds:
            tf.keras.utils.set_random_seed(seed % 2**32)
            run = fit(name, Model(*sizes, task, q), pairs, options, seed)
            entries.append(scores.Entry(run, held_out, pairs))
        own = {"negative_weight": NEGATIVE_WEIGHT} if name == "BilateralSoftmax" else {}
        results.append(scores.scored(name, entries, shared | own))
    return Outcome(results, max(results, key=lambda result: result.over_seeds(GOAL).mean), pairs)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--epochs", type=command.positive_integer, help=f"default: {EPOCHS}")
    add("--batch-size", type=command.positive_integer, default=2048, help="default: %(default)s")
    add("--seed", type=int, default=0, help="fixes the split, the weights and the batches")
    command.add_to(parser)
    log_options.add_to(parser)
    options = parser.parse_args()
    command.check(parser, options)
    options.epochs = options.epochs or EPOCHS
    return options


def main() -> None:
    options = parse_options()
    parts = log_options.read(options, options.seed, needs_validation=options.tune)
    held_out = parts.validation if parts.validation and options.validation else parts.test
    seeds = range(options.seed, options.seed + options.seeds)
    if options.tune:
        outcome = command.tune(parts, options, seeds)
        towers = [result for result in outcome.results if "temperature" in result.settings]
        dialled = max(towers, key=lambda result: float(result.settings[VALIDATION_SCORE]))
    else:
        outcome = untuned(parts.train, held_out.pairs, options, seeds)
        dialled = next(result for result in outcome.results if result.name == "LogQSoftmax")
    results, leader, train = outcome
    curve = dial.curve(dialled, held_out.pairs, train)

    shows_gaps = options.tune or options.seeds > 1 or options.output
    print("\n" + scores.table(results, leader if shows_gaps else None))
    print(f"\nScores are on the {held_out.name} part.")
    if options.tune:
        print(command.describe_choices(results))
    else:
        print("Seconds are all of model.fit, tracing and compilation included.")
    print("\n" + dial.table(curve))
    if options.output:
        command.write(options.output, parts, outcome, curve)


if __name__ == "__main__":
    main()
