"""Trains matrix factorisation again and again, for the search and the benchmarks.

Tracing a step takes seconds, as long as a whole trial on a small log. So every number that a search
changes is a variable, and there is one model for each loss, width and kind of batch.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrs_logq import frequency, models
from tuning.methods import Method, Settings
from tuning.stock import StockModel
from tuning.towers import CosineAdamW, tower


@dataclass(frozen=True)
class Sizes:
    """What no search changes."""

    num_users: int
    num_items: int
    pairs_per_batch: int = 2048
    users_per_batch: int = 256
    num_uniform: int = 1024


class _Compiled(NamedTuple):
    model: tf.keras.Model
    # Each variable that does not train, such as the count of draws, with its first value.
    at_start: list[tuple[tf.Variable, tf.Tensor]]


class Trainer:
    def __init__(self, pairs: np.ndarray, sizes: Sizes) -> None:
        self.pairs, self.sizes = pairs, sizes
        self._temperature = tf.Variable(1.0, trainable=False)
        self._knob = tf.Variable(1.0, trainable=False)
        self._activity = np.bincount(pairs[:, 0], minlength=sizes.num_users)
        by_user = pairs[np.argsort(pairs[:, 0], kind="stable"), 1]
        self._histories = tf.RaggedTensor.from_row_lengths(by_user, self._activity)
        counts = np.bincount(pairs[:, 1], minlength=sizes.num_items)
        self._frequency = frequency.ItemFrequency.from_counts(np.arange(sizes.num_items), counts)
        self._models: dict[tuple[Method, int, str, bool, float], _Compiled] = {}

    def fit(
        self,
        method: Method,
        settings: Settings,
        seed: int,
        watch: Callable[[float], None] = lambda done: None,
    ) -> None:
        """Trains from scratch. After each step, `watch` gets the share that is done."""
        random = np.random.default_rng(seed)
        batches, steps = self._batches(method, settings, random)
        self._model = model = self._restarted(method, settings, random)
        model.optimizer.restart(settings.learning_rate, settings.weight_decay, steps)
        progress = tf.keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda step, _: watch((step + 1) / steps)
        )
        model.fit(batches, steps_per_epoch=steps, callbacks=[progress], verbose=0)

    def embeddings(self) -> tuple[np.ndarray, np.ndarray]:
        """The users' and the items', as the latest `fit` has them now."""
        users = self._model.query_tower(tf.range(self.sizes.num_users))
        return users.numpy(), self._model.item_tower(tf.range(self.sizes.num_items)).numpy()

    def _batches(
        self, method: Method, settings: Settings, random: np.random.Generator
    ) -> tuple[tf.data.Dataset, int]:
        """All the epochs in a row, and their number of steps."""
        if method.has_row_per_user(settings):
            users = np.flatnonzero(self._activity)
            items = tf.gather(self._histories, users)
            # Few users would otherwise get too few steps.
            count = min(len(users), max(8, math.ceil(len(users) / self.sizes.users_per_batch)))
        else:
            users, items = self.pairs.T
            count = math.ceil(len(users) / self.sizes.pairs_per_batch)
        weights = np.maximum(self._activity, 1.0) ** settings.activity_power
        weights = weights / np.average(weights, weights=self._activity)
        columns = tf.constant(users), items, tf.constant(weights[users], tf.float32)

        def shuffled() -> Iterator[np.ndarray]:
            for _ in range(settings.epochs):
                yield from np.array_split(random.permutation(len(users)), count)

        rows = tf.data.Dataset.from_generator(
            shuffled, output_signature=tf.TensorSpec([None], tf.int64)
        )
        batches = rows.map(lambda at: tuple(tf.gather(column, at) for column in columns))
        return batches, settings.epochs * count

    def _restarted(
        self, method: Method, settings: Settings, random: np.random.Generator
    ) -> tf.keras.Model:
        rows = settings.negatives, settings.exclude_history, settings.positive_temperature
        kind = (method, settings.width, *rows)
        if kind not in self._models:
            model = self._build(method, settings)
            model.compile(CosineAdamW())
            at_start = [(v, tf.identity(v)) for v in model.non_trainable_variables]
            self._models[kind] = _Compiled(model, at_start)
        model, at_start = self._models[kind]
        for variable, value in at_start:
            variable.assign(value)
        for table in model.query_tower.weights + model.item_tower.weights:
            table.assign(random.uniform(-0.05, 0.05, table.shape))
        self._temperature.assign(settings.temperature)
        self._knob.assign(settings.knob)
        return model

    def _build(self, method: Method, settings: Settings) -> tf.keras.Model:
        sizes = self.sizes
        users, items = (tower(size, settings.width) for size in (sizes.num_users, sizes.num_items))
        for one in (users, items):
            one(tf.range(1))
        num_uniform = sizes.num_uniform if settings.negatives in ("mixed", "uniform") else None
        if method.loss is None:
            return StockModel(
                users,
                items,
                self._frequency,
                temperature=self._temperature,
                passes_q=method.passes_q,
                num_uniform=num_uniform,
                histories=self._histories if settings.exclude_history else None,
            )
        return models.TwoTower(
            users,
            items,
            self._frequency if method.passes_q else None,
            method.loss(self._knob, settings.positive_temperature),
            negatives=settings.negatives,
            num_uniform=num_uniform,
            temperature=self._temperature,
            seed=0,
        )
