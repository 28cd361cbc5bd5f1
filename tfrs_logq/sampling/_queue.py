"""Recent candidates, kept as further negatives."""

import math
from typing import Any

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq import _checks as check
from tfrs_logq._frameworks import Array, context, replicas, variables, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._keras import base, state

_WORD_BYTES = 8


@base.registered
class CandidateQueue(state.StatefulLayer):
    """Appends the most recent candidates to the batch's, as negatives without gradients.

    `embeddings, ids, q = queue(embeddings, ids, q, training=training)` returns its inputs followed
    by what it holds. With `training=True` it then stores the inputs in place of its oldest
    entries. Stored embeddings go stale as the model learns, which biases the estimate. Because
    they get no gradient, an item is pushed down as a negative less than it is pulled up as a
    positive, which can cost much accuracy. Running the tower on the returned ids avoids both.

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
        self._id_words = math.ceil(max_id_bytes / _WORD_BYTES)
        # Newest first, so the first `filled` slots are the filled ones and there is no cursor.
        shape = size, embedding_dim
        self._embeddings = self._add_state("embeddings", np.zeros(shape, self.dtype))
        self._probabilities = self._add_state("probabilities", np.ones(size, np.float64))
        # Column 0 is an integer id, or the length of a string id whose bytes follow.
        self._ids = self._add_state("ids", np.zeros((size, 1 + self._id_words), np.int64))
        self._id_kind = self._add_state("id_kind", np.int64(0))
        self._filled = self._add_state("filled", np.int64(0))
        self._steps = self._add_state("steps", np.int64(0))

    @xp.plain_python
    def call(
        self, embeddings: Any, ids: Any, probabilities: Any, training: bool | None = None
    ) -> tuple[Array, Array, Array]:
        self._require_usable_state()
        learns = base.explicit_training(self, training)
        checks = check.Checks()
        embeddings = check.floating("embeddings", embeddings)
        embeddings = check.ranked("embeddings", embeddings, (2,), "[N, D]")
        length, width = xp.size(embeddings, 0), xp.size(embeddings, 1)
        message = f"`embeddings` has width {{}}, but `embedding_dim` is {self._embedding_dim}."
        checks.require(xp.equal(width, self._embedding_dim), message, width)
        ids = checks.vector("ids", id_arguments.as_ids("ids", ids, checks), length, "embeddings")
        is_text = id_arguments.is_text(ids)
        state.require_id_kind(checks, "ids", is_text, self._id_kind)
        q = probabilities if xp.is_array(probabilities) else np.asarray(probabilities, self.dtype)
        q = checks.per_item("probabilities", q, length, "embeddings")
        q = checks.probabilities("probabilities", q)
        with xp.wide():
            packed = self._packed(checks, ids)
            embeddings, q = checks.after((embeddings, q))
            with self._exclusive(embeddings, ids, packed, q):
                old_embeddings, old_ids, old_q = self._negatives()
                joined = (
                    xp.concat([embeddings, xp.cast(old_embeddings, xp.dtype(embeddings))], 0),
                    xp.concat([ids, self._unpacked(checks, old_ids, xp.dtype(ids))], 0),
                    checks.or_nan(xp.concat([q, xp.cast(old_q, xp.dtype(q))], 0)),
                )
                if learns:
                    self._push(checks, (xp.stop_gradient(embeddings), packed, q), is_text)
        return joined

    def _entries(self) -> tuple[Array, Array, Array]:
        return self._embeddings, self._ids, self._probabilities

    def _negatives(self) -> tuple[Array, Array, Array]:
        is_warm = variables.read(self._steps) >= self._warmup_steps
        usable = xp.cast(xp.where(is_warm, variables.read(self._filled), 0), "int32")
        embeddings, ids, q = map(variables.read, self._entries())
        if context.shapes_are_fixed():
            # The task reads q = inf as an empty slot.
            return embeddings, ids, xp.where(xp.arange(self._size) < usable, q, math.inf)
        first, step = (replicas.index(), replicas.count()) if self._cross_replica else (0, 1)
        slots = slice(first, usable, step)
        return embeddings[slots], ids[slots], q[slots]

    def _push(self, checks: check.Checks, entries: tuple[Array, ...], is_text: bool) -> None:
        old = [variables.read(variable) for variable in self._entries()]
        newest = [
            replicas.pooled(xp.cast(new, xp.dtype(held)))[0]
            for new, held in zip(checks.after(entries), old, strict=True)
        ]
        # A vector that overflowed in float16 is not stored, or later steps would be NaN too.
        is_valid = checks.or_else(xp.all(xp.isfinite(newest[0])), False)

        def assign(variable: Array, value: Array) -> None:
            variables.assign(variable, xp.where(is_valid, value, variables.read(variable)))

        for variable, new, held in zip(self._entries(), newest, old, strict=True):
            assign(variable, xp.concat([new, held], 0)[: self._size])
        filled = variables.read(self._filled) + xp.cast(xp.size(newest[0]), "int64")
        assign(self._filled, xp.minimum(filled, self._size))
        assign(self._steps, variables.read(self._steps) + 1)
        assign(self._id_kind, xp.full([], state.id_kind(is_text), "int64"))

    def _packed(self, checks: check.Checks, ids: Array) -> Array:
        if not id_arguments.is_text(ids):
            return xp.pad(id_arguments.keys(ids)[:, None], 1 + self._id_words, axis=1)
        words, lengths = framework.pack_strings(ids, self._id_words)
        checks.require(
            xp.all(lengths <= self._max_id_bytes),
            f"`ids` holds a string of {{}} bytes, but `max_id_bytes` is {self._max_id_bytes}.",
            lambda: xp.max(lengths),
        )
        return xp.concat([lengths[:, None], words], 1)

    def _unpacked(self, checks: check.Checks, packed: Array, dtype: str) -> Array:
        packed = checks.after(packed)
        if dtype != "string":
            return id_arguments.narrowed(checks, packed[:, 0], dtype)
        starts = xp.cast(xp.arange(xp.size(packed)), "int64") * self._id_words * _WORD_BYTES
        return framework.unpack_strings(packed[:, 1:], starts, packed[:, 0])

    def get_config(self) -> dict[str, Any]:
        sizes = self._settings("size", "embedding_dim", "warmup_steps", "max_id_bytes")
        return super().get_config() | sizes | self._settings("cross_replica")
