"""Matrix factorisation with cosine scores, trained through the public API."""

import dataclasses
import math
import os
from typing import Any

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
from splits import positions

import tfrs_logq
from tfrs_logq import losses, sampling

WIDTH = 64


@dataclasses.dataclass(frozen=True)
class Settings:
    # stock, stock-q, logq, no-positive, refined or bilateral.
    loss: str = "logq"
    # batch, mixed, uniform, all, streaming, queue, or queue-ids, which embeds the stored ids anew.
    negatives: str = "batch"
    num_extra: int = 1024
    temperature: float = 0.17
    negative_weight: float = 1.0
    learning_rate: float = 0.02
    weight_decay: float = 0.1
    dropout: float = 0.0
    # A row's weight is its user's number of rows to this power. The metrics weigh users alike.
    activity_power: float = 0.0
    # A user's last row weighs e to this power times as much as the first.
    recency: float = 0.0
    batch_size: int = 4096
    epochs: int = 10
    seed: int = 0


class Factorization(tfrs.Model):
    def __init__(self, train: np.ndarray, num_users: int, num_items: int, settings: Settings):
        super().__init__()
        self.settings = settings
        self.users, self.items = _tower(num_users), _tower(num_items)
        self.dropout = tf.keras.layers.Dropout(settings.dropout)
        activity = np.bincount(train[:, 0])[train[:, 0]]
        weights = activity**settings.activity_power * np.exp(settings.recency * positions(train))
        self.row_weights = tf.constant(weights, tf.float32)
        counts = np.bincount(train[:, 1], minlength=num_items)
        self.frequency: Any = tfrs_logq.frequency.ItemFrequency.from_counts(
            range(num_items), counts
        )
        self.sampler = self.queue = None
        if settings.negatives == "streaming":
            self.frequency = tfrs_logq.frequency.StreamingFrequency()
        elif settings.negatives in ("queue", "queue-ids"):
            self.queue = sampling.CandidateQueue(settings.num_extra, WIDTH, warmup_steps=100)
        elif settings.negatives != "batch":
            draws = None if settings.negatives == "all" else settings.num_extra
            self.sampler = sampling.MixedNegatives(self.frequency, draws, mode=settings.negatives)
        self.task = _task(settings)

    def compute_loss(self, rows: tf.Tensor, training: bool = False) -> tf.Tensor:
        users, ids, row_numbers = tf.unstack(rows, 3, axis=1)
        if self.sampler is None:
            q = self.frequency(ids, training=training)
        else:
            ids, q = self.sampler(ids)
        items = self.items(ids)
        if self.queue is not None:
            items, ids, q = self.queue(items, ids, q, training=training)
        if self.settings.negatives == "queue-ids":
            items = self.items(ids)
        return self.task(
            self.dropout(self.users(users), training=training),
            items,
            sample_weight=tf.gather(self.row_weights, row_numbers),
            candidate_sampling_probability=None if self.settings.loss == "stock" else q,
            candidate_ids=ids,
        )

    def embeddings(self) -> tuple[tf.Tensor, tf.Tensor]:
        users, items = (t(tf.range(t.layers[0].input_dim)) for t in (self.users, self.items))
        return users, items


def compiled_model(
    train: np.ndarray, num_users: int, num_items: int, settings: Settings
) -> Factorization:
    tf.keras.utils.set_random_seed(settings.seed)
    model = Factorization(train, num_users, num_items, settings)
    steps = settings.epochs * math.ceil(len(train) / settings.batch_size)
    rate = tf.keras.optimizers.schedules.CosineDecay(settings.learning_rate, steps)
    model.compile(optimizer=_DenseAdamW(rate, weight_decay=settings.weight_decay))
    return model


def shuffled_batches(train: np.ndarray, batch_size: int) -> tf.data.Dataset:
    """Rows of (user, item, row number), shuffled in one step: row by row would be slow."""
    rows = np.column_stack([train, np.arange(len(train))])
    batches = tf.data.Dataset.from_tensors(rows).map(tf.random.shuffle).rebatch(batch_size)
    count = math.ceil(len(train) / batch_size)
    return batches.apply(tf.data.experimental.assert_cardinality(count)).prefetch(2)


class _DenseAdamW(tf.keras.optimizers.AdamW):
    """AdamW in two passes over a table. Keras's own makes about ten on a CPU."""

    def update_step(self, gradient: Any, variable: tf.Variable) -> None:
        slot = self._index_dict[self._var_key(variable)]
        step = tf.cast(self.iterations + 1, variable.dtype)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[slot].handle,
            v=self._velocities[slot].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=self.learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


def _tower(size: int) -> tf.keras.Sequential:
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Embedding(size, WIDTH), layers.UnitNormalization()])


def _task(settings: Settings) -> tfrs.tasks.Retrieval:
    if settings.loss in ("stock", "stock-q"):
        return tfrs.tasks.Retrieval(temperature=settings.temperature, remove_accidental_hits=True)
    loss = {
        "logq": losses.LogQSoftmax(),
        "no-positive": losses.NoPositiveSoftmax(),
        "refined": losses.RefinedSoftmax(),
        "bilateral": losses.BilateralSoftmax(negative_weight=settings.negative_weight),
    }[settings.loss]
    in_batch = settings.negatives not in ("uniform", "all")
    return tfrs_logq.tasks.Retrieval(
        loss,
        temperature=settings.temperature,
        remove_accidental_hits=True,
        in_batch_negatives=in_batch,
    )
