"""Matrix factorisation with cosine scores, which trains again and again without being rebuilt.

Tracing a step takes seconds, as long as a whole trial on a small log. So every number that a search
changes is a variable, and there is one trace for each loss and kind of batch.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs

from tfrs_logq import frequency, layers, sampling
from tuning.methods import Method, Settings

BatchLoss = Callable[[tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Sizes:
    """What no search changes."""

    num_users: int
    num_items: int
    dimensions: int
    pairs_per_batch: int = 2048
    users_per_batch: int = 256
    num_uniform: int = 1024


class Run(NamedTuple):
    """A trained model's embeddings, and the seconds that training took."""

    users: np.ndarray
    items: np.ndarray
    seconds: float


class _Step(NamedTuple):
    apply: Callable[[np.ndarray], None]
    rewind_draws: Callable[[], None]


class Trainer:
    def __init__(self, pairs: np.ndarray, sizes: Sizes) -> None:
        self.pairs, self.sizes = pairs, sizes
        self._users = tf.Variable(tf.zeros([sizes.num_users, sizes.dimensions]))
        self._items = tf.Variable(tf.zeros([sizes.num_items, sizes.dimensions]))
        self._user_weights = tf.Variable(tf.ones([sizes.num_users]), trainable=False)
        self._temperature = tf.Variable(1.0, trainable=False)
        self._knob = tf.Variable(1.0, trainable=False)
        self._learning_rate = tf.Variable(0.0, trainable=False)
        self._weight_decay = tf.Variable(0.0, trainable=False)
        # On dense gradients this Adam is one fused pass over a table. The newer one makes ten.
        self._optimizer = tf.keras.optimizers.legacy.Adam(self._learning_rate)
        self._activity = np.bincount(pairs[:, 0], minlength=sizes.num_users)
        by_user = pairs[np.argsort(pairs[:, 0], kind="stable"), 1]
        self._histories = tf.RaggedTensor.from_row_lengths(by_user, self._activity)
        counts = np.bincount(pairs[:, 1], minlength=sizes.num_items)
        self._frequency = frequency.ItemFrequency.from_counts(np.arange(sizes.num_items), counts)
        self._steps: dict[tuple[Method, str, bool, float], _Step] = {}

    def steps(self, method: Method, settings: Settings, seed: int) -> Iterator[float]:
        """Trains from scratch, and yields the share that is done after each step."""
        kind = (method, settings.negatives, settings.exclude_history, settings.positive_temperature)
        if kind not in self._steps:
            self._steps[kind] = self._build(method, settings)
        step, random = self._steps[kind], np.random.default_rng(seed)
        step.rewind_draws()
        self._reset(settings, random)
        if method.has_row_per_user(settings):
            rows = np.flatnonzero(self._activity)
            # Few users would otherwise get too few steps.
            count = min(len(rows), max(8, math.ceil(len(rows) / self.sizes.users_per_batch)))
        else:
            rows, count = self.pairs, math.ceil(len(self.pairs) / self.sizes.pairs_per_batch)
        done, total = 0, settings.epochs * count
        for _ in range(settings.epochs):
            for batch in np.array_split(rows[random.permutation(len(rows))], count):
                decay = (1 + math.cos(math.pi * done / total)) / 2
                self._learning_rate.assign(settings.learning_rate * decay)
                step.apply(batch)
                done += 1
                yield done / total

    def run(self, method: Method, settings: Settings, seed: int) -> Run:
        start = time.perf_counter()
        for _ in self.steps(method, settings, seed):
            pass
        return Run(*self.embeddings(), time.perf_counter() - start)

    def embeddings(self) -> tuple[np.ndarray, np.ndarray]:
        return _unit(self._users).numpy(), _unit(self._items).numpy()

    def _reset(self, settings: Settings, random: np.random.Generator) -> None:
        for table in (self._users, self._items):
            table.assign(random.uniform(-0.05, 0.05, table.shape))
        for variable in self._optimizer.variables():
            variable.assign(tf.zeros_like(variable))
        weights = np.maximum(self._activity, 1.0) ** settings.activity_power
        self._user_weights.assign(weights / np.average(weights, weights=self._activity))
        self._temperature.assign(settings.temperature)
        self._weight_decay.assign(settings.weight_decay)
        self._knob.assign(settings.knob)

    def _build(self, method: Method, settings: Settings) -> _Step:
        build = self._stock_loss if method.loss is None else self._our_loss
        batch_loss, drawer = build(method, settings)
        tables, at_start = [self._users, self._items], drawer.get_weights()
        shape = [None] if method.has_row_per_user(settings) else [None, 2]

        @tf.function(input_signature=[tf.TensorSpec(shape, tf.int64)])
        def apply(batch: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                loss = batch_loss(batch)
            gradients = map(tf.convert_to_tensor, tape.gradient(loss, tables))
            self._optimizer.apply_gradients(zip(gradients, tables, strict=True))
            for table in tables:
                table.assign(table * (1 - self._learning_rate * self._weight_decay))

        return _Step(apply, lambda: drawer.set_weights(at_start))

    def _our_loss(
        self, method: Method, settings: Settings
    ) -> tuple[BatchLoss, tf.keras.layers.Layer]:
        assert method.loss is not None
        draws = settings.negatives in ("mixed", "uniform")
        softmax = layers.SampledSoftmax(
            lambda ids: _unit(tf.gather(self._items, ids)),
            self._frequency,
            method.loss(self._knob, settings.positive_temperature),
            negatives=settings.negatives,
            num_uniform=self.sizes.num_uniform if draws else None,
            temperature=self._temperature,
            seed=0,
        )

        def batch_loss(batch: tf.Tensor) -> tf.Tensor:
            if method.has_row_per_user(settings):
                users, items = batch, tf.gather(self._histories, batch)
            else:
                users, items = batch[:, 0], batch[:, 1]
            weights = tf.gather(self._user_weights, users)
            return softmax(_unit(tf.gather(self._users, users)), items, sample_weight=weights)

        return batch_loss, softmax

    def _stock_loss(
        self, method: Method, settings: Settings
    ) -> tuple[BatchLoss, tf.keras.layers.Layer]:
        task = tfrs.tasks.Retrieval(temperature=self._temperature, remove_accidental_hits=True)
        sampler = sampling.MixedNegatives(self._frequency, self.sizes.num_uniform, seed=0)

        def batch_loss(batch: tf.Tensor) -> tf.Tensor:
            users, items = batch[:, 0], batch[:, 1]
            is_mixed = settings.negatives == "mixed"
            ids, q = sampler(items) if is_mixed else (items, self._frequency(items))
            return task(
                _unit(tf.gather(self._users, users)),
                _unit(tf.gather(self._items, ids)),
                sample_weight=tf.gather(self._user_weights, users),
                candidate_sampling_probability=q if method.passes_q else None,
                candidate_ids=ids,
                score_mask=self.history_mask(users, ids) if settings.exclude_history else None,
            )

        return batch_loss, sampler

    def history_mask(self, users: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        """The stock task's `score_mask`: false on each row's history, but not on its positive."""
        distinct, column = tf.unique(ids, tf.int64)
        num_rows, num_slots = tf.size(users, tf.int64), tf.size(distinct, tf.int64) + 1
        # Slot 0 takes the items that are no candidates.
        slot = tf.scatter_nd(distinct[:, None], tf.range(1, num_slots), [self.sizes.num_items])
        seen = tf.gather(self._histories, users)
        cells = tf.stack([seen.value_rowids(), tf.gather(slot, seen.values)], axis=1)
        counts = tf.scatter_nd(cells, tf.ones_like(seen.values, tf.int32), [num_rows, num_slots])
        is_unseen = tf.gather(counts, column + 1, axis=1) == 0
        return tf.linalg.set_diag(is_unseen, tf.ones_like(users, tf.bool))


def _unit(vectors: tf.Tensor) -> tf.Tensor:
    return tf.math.l2_normalize(vectors, axis=1)
