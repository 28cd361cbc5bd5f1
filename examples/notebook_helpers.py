"""What the notebooks share: the MovieLens splits, a plain `TwoTower` and its runs, and plots."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

import keras
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tfrs_logq import datasets, evaluation, losses
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import TwoTower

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

    def embeddings(self, model: TwoTower) -> tuple[Any, Any]:
        users, items = np.arange(self.log.num_users), np.arange(self.log.num_items)
        return model.query_tower(users), model.item_tower(items)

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
    log = datasets.load("ml-small", min_item_rows=min_ratings)
    rest, test = datasets.split(log, test_fraction=0.2)
    train, validation = datasets.split(rest, test_fraction=0.125)
    return Splits(log, train.pairs, validation.pairs, test.pairs)


def unit_vectors(size: int) -> keras.Model:
    ids, table = keras.Input([], dtype="int64"), keras.layers.Embedding(size, DIMENSIONS)
    return keras.Sequential([ids, table, keras.layers.UnitNormalization()])


def factorization(
    data: Splits, loss: losses.RowLoss, frequency: ItemFrequency | None = None, **options: Any
) -> TwoTower:
    """A vector of unit length for each user and item."""
    users, items = unit_vectors(data.log.num_users), unit_vectors(data.log.num_items)
    catalogue = np.arange(data.log.num_items) if frequency is None else None
    model = TwoTower(users, items, frequency, loss, catalogue=catalogue, seed=0, **options)
    model.compile("adam")
    return model


def run(model: TwoTower, data: Splits, x: Any, y: Any, seed: int, **options: Any) -> dict[str, Any]:
    """Trains from scratch with `fit(x, y, **options)`, and returns the last epoch's metrics.

    A model can be passed again for another run, which saves the seconds that tracing takes.
    """
    keras.utils.set_random_seed(seed)
    for variable in model.optimizer.variables:
        variable.assign(keras.ops.zeros_like(variable))
    model.optimizer.learning_rate = 0.02
    data.embeddings(model)  # Builds the towers.
    for table in model.trainable_weights:
        table.assign(np.random.uniform(-0.05, 0.05, table.shape))
    history = model.fit(x, y, verbose=0, **options).history
    users, items = data.embeddings(model)
    validation = evaluation.evaluate(users, items, data.validation, exclude=data.train)
    logs = {key: values[-1] for key, values in history.items() if key != "loss"}
    return {**logs, "val_ndcg@20": validation["ndcg@20"], **data.test_metrics((users, items))}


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
