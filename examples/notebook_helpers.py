"""What the notebooks share: the MovieLens splits, a plain two-tower model, training and plots."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_recommenders as tfrs
from matplotlib.axes import Axes

from tfrs_logq import datasets, evaluation

DIMENSIONS = 32
BATCH_SIZE = 2048

T = TypeVar("T")


def budget(full: T, quick: T) -> T:
    """`quick` under TFRS_LOGQ_QUICK=1, a short run that shows only the largest effects."""
    return quick if os.environ.get("TFRS_LOGQ_QUICK") == "1" else full


@dataclass(frozen=True)
class Splits:
    """MovieLens as (user row, item row) pairs, split 70/10/20 at random."""

    log: datasets.Interactions
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        """Each item's number of training rows."""
        return np.bincount(self.train[:, 1], minlength=self.log.num_items)

    @property
    def known(self) -> np.ndarray:
        """The pairs that are left out of the rankings when the test split is scored."""
        return np.concatenate([self.train, self.validation])

    def most_popular(self) -> tuple[np.ndarray, np.ndarray]:
        """Embeddings that rank by popularity alone."""
        return np.ones((self.log.num_users, 1)), self.counts[:, None]

    def test_metrics(self, embeddings: tuple[Any, Any]) -> dict[str, float]:
        scores = evaluation.evaluate(*embeddings, self.test, exclude=self.known)
        return {key: scores[key] for key in ("recall@20", "ndcg@20", "coverage@20")}

    def test_buckets(self, embeddings: tuple[Any, Any]) -> pd.DataFrame:
        """Recall and exposure for each fifth of the catalogue, least popular first."""
        buckets = evaluation.evaluate_by_popularity(
            *embeddings, self.test, self.counts, exclude=self.known
        )
        return pd.DataFrame(buckets, index=pd.RangeIndex(1, 6, name="bucket"))


def load_movielens(min_ratings: int = 1) -> Splits:
    """Splits the movies that have at least `min_ratings` ratings."""
    log = datasets.load("ml-small")
    assert log.titles is not None and log.genres is not None
    keep = np.bincount(log.pairs[:, 1]) >= min_ratings
    users, items = log.pairs[keep[log.pairs[:, 1]]].T
    log = replace(
        log,
        pairs=np.stack([users, np.cumsum(keep)[items] - 1], axis=1),
        timestamps=None,
        ratings=None,
        item_ids=log.item_ids[keep],
        titles=log.titles[keep],
        genres=log.genres[keep],
    )
    rest, test = datasets.split(log, test_fraction=0.2)
    train, validation = datasets.split(rest, test_fraction=0.125)
    return Splits(log, train.pairs, validation.pairs, test.pairs)


class Towers(tfrs.Model):
    """An embedding for each user and item, of unit length if `cosine`. Add `compute_loss`."""

    def __init__(self, log: datasets.Interactions, cosine: bool = True) -> None:
        super().__init__()
        self.users, self.items = _tower(log.num_users, cosine), _tower(log.num_items, cosine)
        self.num_users, self.num_items = log.num_users, log.num_items

    def embeddings(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self.users(tf.range(self.num_users)), self.items(tf.range(self.num_items))


def _tower(size: int, cosine: bool) -> tf.keras.Model:
    layers = [tf.keras.layers.Embedding(size, DIMENSIONS, input_shape=())]
    return tf.keras.Sequential([*layers, tf.keras.layers.UnitNormalization()] if cosine else layers)


def shuffled(pairs: np.ndarray, epochs: int, seed: int = 0) -> list[np.ndarray]:
    """The rows in a new order for each epoch."""
    random = np.random.default_rng(seed)
    return [pairs[random.permutation(len(pairs))] for _ in range(epochs)]


def fit(
    model: Towers,
    data: Splits,
    epochs: Sequence[np.ndarray],
    seed: int = 0,
    learning_rate: float = 0.02,
) -> dict[str, float]:
    """Trains from scratch with Adam, keeps the best epoch on validation, and returns its metrics.

    `epochs` has each epoch's rows in order. A model can be passed again for another run, which
    saves the seconds that tracing a new one takes.
    """
    if model.optimizer is None:
        model.compile(optimizer=tf.keras.optimizers.Adam())
    for variable in model.optimizer.variables:
        variable.assign(tf.zeros_like(variable))
    model.optimizer.learning_rate = learning_rate
    random = np.random.default_rng(seed)
    for table in model.trainable_weights:
        table.assign(random.uniform(-0.05, 0.05, table.shape))

    batches = tf.data.Dataset.from_generator(
        lambda: epochs, output_signature=tf.TensorSpec([None, 2], tf.int64)
    ).flat_map(lambda rows: tf.data.Dataset.from_tensors(rows).rebatch(BATCH_SIZE))
    weights = []
    history = model.fit(
        batches,
        epochs=len(epochs),
        steps_per_epoch=-(-len(epochs[0]) // BATCH_SIZE),
        callbacks=[
            evaluation.EvaluateRanking(model.embeddings, data.validation, exclude=data.train),
            tf.keras.callbacks.LambdaCallback(
                on_epoch_end=lambda *_: weights.append([w.numpy() for w in model.trainable_weights])
            ),
        ],
        verbose=0,
    ).history
    best = int(np.argmax(history["val_ndcg@20"]))
    for table, value in zip(model.trainable_weights, weights[best], strict=True):
        table.assign(value)
    # TFRS's own loss entries describe only the epoch's last batch.
    logs = {key: values[best] for key, values in history.items() if not key.endswith("loss")}
    return {"epoch": best + 1, **logs}


def panels(count: int) -> list[Axes]:
    """A row of plots, in the notebooks' common style."""
    _, axes = plt.subplots(1, count, figsize=(4.6 * count, 3.4), dpi=80, layout="constrained")
    for axis in np.ravel(axes):
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
        axis.set_axisbelow(True)
    return list(np.ravel(axes))


def plot_runs(axis: Axes, runs: pd.DataFrame, x: str, y: str, by: str, log_x: bool = True) -> None:
    """A line of mean `y` for each value of `by`, with a band from the lowest to the highest run."""
    for (name, group), marker in zip(runs.groupby(by, sort=False), "os^vDP", strict=False):
        values = group.groupby(x)[y].agg(["mean", "min", "max"])
        (line,) = axis.plot(values["mean"], marker=marker, fillstyle="none", label=name)
        axis.fill_between(
            values.index, values["min"], values["max"], color=line.get_color(), alpha=0.2, lw=0
        )
    ticks = sorted(runs[x].unique())
    axis.set(xscale="log" if log_x else "linear", xlabel=x, ylabel=y)
    axis.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_xticks([], minor=True)
    axis.legend(title=by, fontsize="small", title_fontsize="small")
