"""Uniform draws from the catalogue, beside or instead of the batch's items."""

import random
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import ids as id_ops
from tfrs_logq._core import replicas, tracing
from tfrs_logq._keras import base, state
from tfrs_logq.frequency import ItemFrequency, _counting
from tfrs_logq.frequency._base import Frequency, checked_frequency


@base.registered
class MixedNegatives(state.StatefulLayer):
    """`ids, q = sampler(batch_item_ids)`: the batch's ids, then more from the catalogue.

    Embed `ids`, and pass the embeddings, `ids` and `q` to the task. With B rows, M draws, N items
    and an item's frequency p:

    - "mixed": M uniform draws join the B - 1 in-batch negatives, so
      `q = ((B - 1) * p + M / N) / (B - 1 + M)` (Yang et al. 2020).
    - "uniform": M uniform draws and `q = 1 / N`, for a task with `in_batch_negatives=False`.
    - "all": every item once and `q = 1 / N`, for the same task. With `RefinedSoftmax` this is the
      exact full softmax.

    Args:
        frequency: Gives p and, if it is an `ItemFrequency`, the catalogue.
        num_uniform: M, per replica. Leave it out in the mode "all".
        seed: Fixes the draws. Every call draws afresh, and a checkpoint resumes the sequence.
        mode: "mixed", "uniform" or "all".
        catalogue: The ids to draw from, if not those of `frequency`. A `StreamingFrequency` knows
            none, so it needs this.
        cross_replica: Set it if the task does: B and M are then those of all replicas.

    >>> sampler = MixedNegatives(ItemFrequency.from_counts([5, 6], [3, 1]), num_uniform=1)
    >>> ids, q = sampler([5, 6])
    >>> len(ids), q[:2].numpy().tolist()
    (3, [0.625, 0.375])
    """

    def __init__(
        self,
        frequency: Frequency,
        num_uniform: int | None = None,
        seed: int | None = None,
        *,
        mode: str = "mixed",
        catalogue: Any = None,
        cross_replica: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._mode = check.one_of("mode", mode, ("mixed", "uniform", "all"))
        if mode == "all" and num_uniform is not None:
            raise ValueError(f'`num_uniform` must be None in the mode "all", got {num_uniform!r}.')
        self._num_uniform = None if mode == "all" else check.integer("num_uniform", num_uniform)
        self._given_seed = None if seed is None else check.integer("seed", seed, minimum=0)
        self._cross_replica = check.flag("cross_replica", cross_replica)
        self._frequency = checked_frequency(frequency)
        self._catalogue = _checked_catalogue(catalogue, frequency)
        # Python's generator is the one that `keras.utils.set_random_seed` fixes.
        first = random.getrandbits(31) if seed is None else seed
        self._seed = self._add_state("seed", np.int64(first))
        self._calls = self._add_state("calls", np.int64(0))

    @tracing.plain_python
    def call(
        self, batch_item_ids: Any, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`training` is needed only with a `StreamingFrequency`, which counts the batch's ids."""
        name, checks = "batch_item_ids", check.Checks()
        batch = checks.vector(name, id_ops.as_ids(name, batch_item_ids))
        catalogue = self._frequency if self._catalogue is None else self._catalogue
        assert isinstance(catalogue, ItemFrequency)
        catalogue._require_usable(checks, name, batch)
        num_items = checks.after(catalogue._num_items())
        drawn = catalogue._ids_at(checks, self._rows(num_items), batch.dtype)
        batch = checks.after(batch)
        ids = tf.concat([batch, drawn], 0)
        uniform = 1 / tf.cast(num_items, tf.float64)
        if self._mode == "mixed":
            counts, listed = catalogue._look_up(checks, name, ids)
            p = self._popularity(checks, name, batch, drawn, training)
            if catalogue is self._frequency:
                # An item listed with a count of 0 truly never comes from the batch.
                p *= tf.cast(~listed | (counts > 0), tf.float64)
            q = self._mixture(tf.size(batch), p, uniform * tf.cast(listed, tf.float64))
        else:
            q = tf.fill(tf.shape(ids), uniform)
        replicas.assign(self._calls, checks.or_else(self._calls + 1, self._calls.value()))
        return ids, checks.or_nan(tf.cast(q, self.dtype))

    def _rows(self, num_items: tf.Tensor) -> tf.Tensor:
        if self._num_uniform is None:
            return tf.range(num_items)
        stream = self._calls * replicas.count() + tf.cast(replicas.index(), tf.int64)
        # 64 bits, because 32 would favour the first items of a large catalogue.
        return tf.random.stateless_uniform(
            [self._num_uniform],
            tf.stack([self._seed.value(), stream]),
            minval=0,
            maxval=tf.cast(num_items, tf.int64),
            dtype=tf.int64,
        )

    def _popularity(
        self, checks: check.Checks, name: str, batch: tf.Tensor, drawn: tf.Tensor, training: Any
    ) -> tf.Tensor:
        own = self._frequency._estimate(checks, name, batch, training)
        others = self._frequency._estimate(checks, name, drawn, training=False)
        return tf.cast(tf.concat([own, others], 0), tf.float64)

    def _mixture(self, batch_size: tf.Tensor, p: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
        assert self._num_uniform is not None
        num_uniform = self._num_uniform
        if self._cross_replica:
            batch_size, num_uniform = replicas.total(batch_size), num_uniform * replicas.count()
        in_batch = tf.cast(tf.maximum(batch_size - 1, 0), tf.float64)
        q = (in_batch * p + num_uniform * uniform) / (in_batch + num_uniform)
        # Only the positive of a one-row batch can lack both sources, and it is nobody's negative.
        return tf.where(q > 0, q, p)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "frequency": base.serialize(self._frequency),
            "num_uniform": self._num_uniform,
            "seed": self._given_seed,
            "mode": self._mode,
            "catalogue": base.serialize(self._catalogue),
            "cross_replica": self._cross_replica,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "MixedNegatives":
        layers = {name: base.deserialize(config[name]) for name in ("frequency", "catalogue")}
        return cls(**{**config, **layers})


def _checked_catalogue(catalogue: Any, frequency: Frequency) -> ItemFrequency | None:
    if catalogue is None and not isinstance(frequency, ItemFrequency):
        raise ValueError(
            "`catalogue` is None, but a StreamingFrequency does not know which ids exist. Pass "
            "the ids to draw from."
        )
    if catalogue is None or isinstance(catalogue, ItemFrequency):
        return catalogue
    ids, counts = _counting.count(catalogue, "catalogue")
    if len(ids) == 0:
        raise ValueError("`catalogue` must hold at least one id, got none.")
    return ItemFrequency.from_counts(ids, counts)
