"""Trains the recipe's model, and keeps an average of its weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import datasets, sampling
from tfrs_logq._keras.platform import keras
from tfrs_logq.next_item import _windows
from tfrs_logq.next_item._settings import Settings

_POSITIONS = 2048
# A small log gets smaller batches, so that an epoch still has steps enough to learn in.
_LEAST_BATCHES, _LEAST_POSITIONS = 32, 64
# What an epoch keeps of the average, once the first few are over.
_KEPT = 0.6


def batch_positions(num_rows: int) -> int:
    return min(max(num_rows // _LEAST_BATCHES, _LEAST_POSITIONS), _POSITIONS)


class Trainer:
    """Between its calls, the model holds an average of its weights over the latest epochs.

    That gains what a falling learning rate would, without knowing the last epoch in advance.
    """

    def __init__(
        self, model: Any, baskets: datasets.Baskets, settings: Settings, verbose: int
    ) -> None:
        self.model, self._baskets, self.settings = model, baskets, settings
        self._verbose, self._random = verbose, np.random.default_rng(settings.seed)
        self._average: list[NDArray] = []

    def train(
        self, is_trained: NDArray, epochs: int, score: Callable[[], float] | None = None
    ) -> None:
        """With a `score`, it stops once that no longer rises, and ends at its best."""
        best, best_score, best_epoch, is_fresh = self._average, -math.inf, 0, not self._average
        for epoch in range(epochs):
            batches = self._run_epoch(is_trained, epoch)
            latest = [np.array(weight.numpy()) for weight in self.model.trainable_weights]
            kept = min(_KEPT, epoch / (epoch + 4)) if is_fresh else _KEPT
            pairs = zip(self._average or latest, latest, strict=True)
            self._average = [kept * old + (1 - kept) * new for old, new in pairs]
            if score is None:
                best = self._average
                continue
            self._assign(self._average)
            now = score()
            self._assign(latest)
            if self._verbose:
                print(f"val_ndcg@10: {now:.4f}", flush=True)
            if now > best_score:
                best, best_score, best_epoch = self._average, now, epoch
            elif epoch >= best_epoch + self.settings.patience:
                break
        self._average = best
        self._assign(best)
        # The export must know how a history is padded, which `fit` does not read from a dataset.
        self.model.adapt(batches)

    def _run_epoch(self, is_trained: NDArray, epoch: int) -> Any:
        model, baskets, padding = self.model, self._baskets, self._baskets.num_items
        x, y = _windows.draw(baskets, model.query_tower.length, is_trained, self._random)
        # Every item of the log counts once more, so that the table keeps its size for JAX.
        model.frequency.adapt(np.r_[np.flatnonzero(np.bincount(baskets.items)), y[y != padding]])
        positions, seed = batch_positions(len(baskets.items)), int(self._random.integers(2**31))
        batches = sampling.batch_by_length(x, y, padding, positions=positions, seed=seed)
        options = {"shuffle": False, "callbacks": [keras.callbacks.TerminateOnNaN()]}
        history = model.fit(
            batches, initial_epoch=epoch, epochs=epoch + 1, verbose=self._verbose, **options
        )
        if not math.isfinite(loss := history.history["loss"][0]):
            raise ValueError(f"The loss became {loss}. Try a lower `learning_rate`.")
        return batches

    def _assign(self, values: list[NDArray]) -> None:
        for weight, value in zip(self.model.trainable_weights, values, strict=True):
            weight.assign(value)
