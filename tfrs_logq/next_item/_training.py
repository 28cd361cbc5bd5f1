"""Trains the recipe's model, and keeps an average of its weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrs_logq import datasets, models, sampling
from tfrs_logq._keras.platform import keras
from tfrs_logq.next_item._settings import Settings
from tfrs_logq.next_item._validation import NDCG, Validation
from tfrs_logq.sampling._lengths import groups_by_length

_POSITIONS = 2048
# A small log gets smaller batches, so that an epoch still has steps enough to learn in.
_LEAST_BATCHES, _LEAST_POSITIONS = 32, 64
# What an epoch keeps of the average, once the first few are over.
_KEPT = 0.6


def batch_positions(log: datasets.Interactions) -> int:
    return min(max(len(log.pairs) // _LEAST_BATCHES, _LEAST_POSITIONS), _POSITIONS)


def train(
    model: models.TwoTower,
    log: datasets.Interactions,
    settings: Settings,
    score: Callable[[], float] | None = None,
    *,
    epochs: int | None = None,
    verbose: int = 0,
) -> None:
    """It ends with the weights that had the best `score`, or else with the last average."""
    inputs, targets, _ = datasets.sequences(log, model.query_tower.length)
    batches = sampling.batch_by_length(
        inputs, targets, log.num_items, positions=batch_positions(log), seed=settings.seed
    )
    callbacks = [keras.callbacks.TerminateOnNaN(), _Averaging(score, settings.patience)]
    epochs = epochs or settings.epochs
    model.fit(batches, epochs=epochs, shuffle=False, callbacks=callbacks, verbose=verbose)


def embedder(model: models.TwoTower, validation: Validation) -> Callable[[], tuple[Any, Any]]:
    """A function that gives the current vectors, as `validation.scores` takes them."""
    log, encoder = validation.train, model.query_tower
    histories = datasets.histories(log, encoder.length)[validation.pairs[:, 0]]
    groups = groups_by_length(histories != log.num_items)

    def vectors() -> tuple[np.ndarray, np.ndarray]:
        queries = np.empty((len(histories), encoder.items.width), np.float32)
        for length, rows in groups.items():
            queries[rows] = model.embed_queries(histories[rows, :length], 256)
        return queries, model.embed_items(range(log.num_items))

    return vectors


def train_until_best(
    model: models.TwoTower, validation: Validation, settings: Settings, verbose: int
) -> dict[str, float]:
    """Stops early on a sample of the held-out rows, and returns the scores on all of them."""
    sample = validation.sampled(settings.seed)
    vectors = embedder(model, sample)
    train(
        model, validation.train, settings, lambda: sample.scores(*vectors())[NDCG], verbose=verbose
    )
    return validation.scores(*embedder(model, validation)())


class _Averaging(keras.callbacks.Callback):
    """Averages the weights over the epochs, and stops once the average scores no better.

    That gains what a falling learning rate would, without knowing the last epoch in advance.
    """

    def __init__(self, score: Callable[[], float] | None, patience: int) -> None:
        super().__init__()
        self._score, self._patience = score, patience
        self._best: list[np.ndarray] = []
        self._best_score, self._best_epoch = -math.inf, 0

    def on_train_begin(self, logs: Any = None) -> None:
        # A model that has been trained holds an average already, which is worth keeping.
        self._is_trained = bool(self.model.optimizer.iterations.numpy())
        self._average = self._weights() if self._is_trained else []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            raise ValueError(f"The loss became {logs['loss']}. Try a lower `learning_rate`.")
        latest = self._weights()
        kept = _KEPT if self._is_trained else min(_KEPT, epoch / (epoch + 4))
        pairs = zip(self._average or latest, latest, strict=True)
        self._average = [kept * old + (1 - kept) * new for old, new in pairs]
        if self._score is None:
            self._best = self._average
            return
        self._assign(self._average)
        logs[f"val_{NDCG}"] = score = self._score()
        self._assign(latest)
        if score > self._best_score:
            self._best, self._best_score, self._best_epoch = self._average, score, epoch
        self.model.stop_training = epoch >= self._best_epoch + self._patience

    def on_train_end(self, logs: Any = None) -> None:
        self._assign(self._best)

    def _weights(self) -> list[np.ndarray]:
        return [np.array(weight.numpy()) for weight in self.model.trainable_weights]

    def _assign(self, values: list[np.ndarray]) -> None:
        for weight, value in zip(self.model.trainable_weights, values, strict=True):
            weight.assign(value)
