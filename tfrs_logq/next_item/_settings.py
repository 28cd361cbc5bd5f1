"""The choices of the recipe."""

import dataclasses
from typing import Any

import numpy as np

from tfrs_logq import _arguments, datasets

_SIZES = ("length", "width", "blocks")
# Each setting for a log with up to 16 rows for each item, and for one with 256 or more.
_ROWS_PER_ITEM = (16, 256)
_SPARSE_AND_DENSE = {
    "length": (50, 50),
    "width": (64, 64),
    "blocks": (1, 2),
    "dropout": (0.25, 0.1),
    "temperature": (0.085, 0.05),
    "learning_rate": (0.004, 0.003),
    "momentum": (0.0, 0.9),
    "decay_epochs": (10.0, 5.0),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A setting that is None follows the log: with few rows for each item, a model overfits sooner.

    After a warm start, a `length`, `width` or `blocks` of None is the earlier model's.

    Attributes:
        length: How many of a user's latest items the model reads. None is 50.
        epochs: The most that it trains for before the held-out rows are added.
        patience: It stops after this many epochs without a better score.
        width: The length of each vector. None is 64.
        blocks: As in `models.SequenceEncoder`.
        dropout: As in `models.SequenceEncoder`.
        temperature: As in `models.TwoTower`.
        learning_rate: That of `optimizers.LazyAdam`.
        momentum: Its `beta_1`, for all weights but the table.
        decay_epochs: In this many epochs, weight decay alone would shrink a weight to 1 / e.
        seed: Fixes the batches, the negatives and the held-out rows. To fix the first weights and
            the dropout too, call `keras.utils.set_random_seed`.
    """

    length: int | None = None
    epochs: int = 30
    patience: int = 3
    width: int | None = None
    blocks: int | None = None
    dropout: float | None = None
    temperature: float | None = None
    learning_rate: float | None = None
    momentum: float | None = None
    decay_epochs: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("epochs", "patience"):
            _arguments.size(name, getattr(self, name))
        _arguments.integer("seed", self.seed, minimum=0)
        for name in (*_SIZES, "learning_rate", "decay_epochs"):
            if (value := getattr(self, name)) is not None:
                (_arguments.size if name in _SIZES else _arguments.positive_number)(name, value)

    def for_log(self, log: datasets.Interactions) -> "Settings":
        """These settings, with each None replaced by its value for this log."""
        density = np.log(len(log.pairs) / np.count_nonzero(np.bincount(log.pairs[:, 1])))
        chosen: dict[str, Any] = {
            name: float(np.interp(density, np.log(_ROWS_PER_ITEM), ends))
            for name, ends in _SPARSE_AND_DENSE.items()
        }
        return self.filled(chosen | {name: round(chosen[name]) for name in _SIZES})

    def filled(self, values: dict[str, Any]) -> "Settings":
        """These settings, with `values` in place of those that are None."""
        open_ones = {name: value for name, value in values.items() if getattr(self, name) is None}
        return dataclasses.replace(self, **open_ones)
