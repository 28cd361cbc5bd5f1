"""Recent candidates, kept as further negatives."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq import _arguments
from tfrs_logq import _checks as check
from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.tensorflow import context, replicas, variables
from tfrs_logq._frameworks.tensorflow.ids import WORD_BYTES, unpack_strings
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._keras import base, state


@base.registered
class CandidateQueue(state.StatefulLayer):
    """Appends the most recent candidates to the batch's, as negatives without gradients.

    `embeddings, ids, q = queue(embeddings, ids, q, training=training)` returns its inputs followed
    by what it holds. With `training=True` it then stores the inputs in place of its oldest
    entries. Stored embeddings go stale as the model learns, which biases the estimate. And as
    they take no gradient, items are pushed away less than they are pulled, which can cost much
    accuracy. Embedding the returned ids anew avoids both.

    Args:
        size: How many candidates it holds.
        embedding_dim: Their width.
        warmup_steps: For this many training steps, while embeddings move fastest, it only fills.
        max_id_bytes: Room for each string id.
        cross_replica: Set it if the task does. Each replica then appends only its share of the
            queue, so that the task sees every entry once.

    >>> queue = CandidateQueue(size=8, embedding_dim=1)
    >>> _ = queue([[1.0], [2.0]], [1, 2], [0.5, 0.5], training=True)
    >>> queue([[3.0]], [3], [0.25], training=True)[1].numpy().tolist()
    [3, 1, 2]
    """

    def __init__(
        self,
        size: int,
        embedding_dim: int,
        warmup_steps: int = 0,
        *,
        max_id_bytes: int = 64,
        cross_replica: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._size = _arguments.size("size", size)
        self._embedding_dim = _arguments.size("embedding_dim", embedding_dim)
        self._warmup_steps = _arguments.integer("warmup_steps", warmup_steps, minimum=0)
        self._max_id_bytes = _arguments.size("max_id_bytes", max_id_bytes)
        self._cross_replica = _arguments.flag("cross_replica", cross_replica)
        self._id_words = math.ceil(max_id_bytes / WORD_BYTES)
        # Newest first, so the first `filled` slots are the filled ones and there is no cursor.
        self._embeddings = self._add_state(
            "embeddings", np.zeros((size, embedding_dim), self.dtype)
        )
        self._probabilities = self._add_state("probabilities", np.ones(size, np.float64))
        # Column 0 is an integer id, or the length of a string id whose bytes follow.
        self._ids = self._add_state("ids", np.zeros((size, 1 + self._id_words), np.int64))
        self._id_kind = self._add_state("id_kind", np.int64(0))
        self._filled = self._add_state("filled", np.int64(0))
        self._steps = self._add_state("steps", np.int64(0))

    @xp.plain_python
    def call(
        self, embeddings: Any, ids: Any, probabilities: Any, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        self._require_usable_state()
        learns = base.explicit_training(self, training)
        checks = check.Checks()
        embeddings = check.floating("embeddings", embeddings)
        embeddings = check.ranked("embeddings", embeddings, (2,), "[N, D]")
        length, width = xp.size(embeddings, 0), xp.size(embeddings, 1)
        message = f"`embeddings` has width {{}}, but `embedding_dim` is {self._embedding_dim}."
        checks.require(xp.equal(width, self._embedding_dim), message, width)
        ids = checks.vector("ids", id_arguments.as_ids("ids", ids, checks), length, "embeddings")
        state.require_id_kind(checks, "ids", ids.dtype == tf.string, self._id_kind)
        q = probabilities if tf.is_tensor(probabilities) else tf.constant(probabilities, self.dtype)
        q = checks.per_item("probabilities", q, length, "embeddings")
        q = checks.probabilities("probabilities", q)
        packed = self._packed(checks, ids)
        embeddings, q = checks.after((embeddings, q))

        with self._exclusive(embeddings, ids, packed, q):
            old_embeddings, old_ids, old_q = self._negatives()
            joined = (
                tf.concat([embeddings, tf.cast(old_embeddings, embeddings.dtype)], 0),
                tf.concat([ids, self._unpacked(checks, old_ids, ids.dtype)], 0),
                checks.or_nan(tf.concat([q, tf.cast(old_q, q.dtype)], 0)),
            )
            if learns:
                self._push(
                    checks,
                    tf.stop_gradient(embeddings),
                    packed,
                    q,
                    state.id_kind(ids.dtype == tf.string),
                )
        return joined

    def _negatives(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        usable = self._filled * tf.cast(self._steps >= self._warmup_steps, tf.int64)
        embeddings, ids, q = (
            self._embeddings.value(),
            self._ids.value(),
            self._probabilities.value(),
        )
        if context.shapes_are_fixed():
            # XLA needs fixed shapes. The task takes q = inf for a slot that holds nothing.
            is_usable = tf.range(self._size, dtype=tf.int64) < usable
            return embeddings, ids, tf.where(is_usable, q, tf.constant(math.inf, q.dtype))
        first, step = (replicas.index(), replicas.count()) if self._cross_replica else (0, 1)
        slots = slice(first, tf.cast(usable, tf.int32), step)
        return embeddings[slots], ids[slots], q[slots]

    def _push(
        self,
        checks: check.Checks,
        embeddings: tf.Tensor,
        ids: tf.Tensor,
        q: tf.Tensor,
        id_kind: int,
    ) -> None:
        held = (self._embeddings, self._ids, self._probabilities)
        rows = [
            replicas.pooled(tf.cast(tensor, variable.dtype))[0]
            for tensor, variable in zip(checks.after((embeddings, ids, q)), held, strict=True)
        ]
        # One overflow in float16 must not spoil every step until it has left the queue.
        is_sound = checks.or_else(tf.reduce_all(tf.math.is_finite(rows[0])), False)

        def assign(variable: tf.Variable, value: tf.Tensor) -> None:
            variables.assign(variable, tf.where(is_sound, value, variable.value()))

        for variable, newest in zip(held, rows, strict=True):
            assign(variable, tf.concat([newest, variable.value()], 0)[: self._size])
        assign(self._filled, tf.minimum(self._filled + tf.size(rows[2], tf.int64), self._size))
        assign(self._steps, self._steps + 1)
        assign(self._id_kind, tf.constant(id_kind, tf.int64))

    def _packed(self, checks: check.Checks, ids: tf.Tensor) -> tf.Tensor:
        if ids.dtype != tf.string:
            return tf.pad(id_arguments.keys(ids)[:, None], [[0, 0], [0, self._id_words]])
        lengths = tf.strings.length(ids)
        checks.require(
            tf.reduce_all(lengths <= self._max_id_bytes),
            f"`ids` holds a string of {{}} bytes, but `max_id_bytes` is {self._max_id_bytes}.",
            tf.reduce_max(lengths),
        )
        words = tf.io.decode_raw(ids, tf.int64, fixed_length=self._id_words * WORD_BYTES)
        return tf.concat([tf.cast(lengths, tf.int64)[:, None], words], 1)

    def _unpacked(self, checks: check.Checks, packed: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        packed = checks.after(packed)
        if dtype != tf.string:
            return id_arguments.narrowed(checks, packed[:, 0], dtype.name)
        slots = tf.range(tf.shape(packed, tf.int64)[0])
        starts = slots * self._id_words * WORD_BYTES
        return unpack_strings(packed[:, 1:], starts, packed[:, 0])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "size": self._size,
            "embedding_dim": self._embedding_dim,
            "warmup_steps": self._warmup_steps,
            "max_id_bytes": self._max_id_bytes,
            "cross_replica": self._cross_replica,
        }
