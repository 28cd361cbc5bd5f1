"""Uniform draws from the catalogue, beside or instead of the batch's items."""

import random
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import ids as id_ops
from tfrs_logq._core import replicas, tracing
from tfrs_logq._keras import base, state
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.frequency._base import Frequency, checked_frequency

_MODE_MARK = "_tfrs_logq_sampler_mode"


def sampler_mode(*tensors: Any) -> str | None:
    """The mode of the `MixedNegatives` that returned one of these very tensors, if any did."""
    return next((getattr(t, _MODE_MARK) for t in tensors if hasattr(t, _MODE_MARK)), None)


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
        self._catalogue = _checked_catalogue(catalogue, frequency, f"{self.name}_catalogue")
        # Python's generator is the one that `keras.utils.set_random_seed` fixes.
        first = random.getrandbits(31) if seed is None else seed
        self._seed = self._add_state("seed", np.int64(first))
        self._calls = self._add_state("calls", np.int64(0))

    @tracing.plain_python
    def call(
        self, batch_item_ids: Any, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`training` is needed only with a `StreamingFrequency`, which counts the batch's ids."""
        return self.draw(check.Checks(), "batch_item_ids", batch_item_ids, training)

    @tracing.plain_python
    def draw(
        self,
        checks: check.Checks,
        name: str,
        ids: Any,
        training: Any,
        valid: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`call` for another layer. Where `valid` is false, a slot is padding and not among B."""
        self._require_usable_state()
        batch = checks.vector(name, id_ops.as_ids(name, ids, checks, valid))
        num_items = self._listing().num_items(checks, name, batch)
        batch, uniform = checks.after(batch), 1 / tf.cast(num_items, tf.float64)
        valid = tf.ones_like(batch, tf.bool) if valid is None else tf.reshape(valid, [-1])
        with self._exclusive(batch, valid):
            drawn = self._listing().ids_at(checks, self._rows(num_items), batch.dtype)
            ids = tf.concat([batch, drawn], 0)
            if self._mode == "mixed":
                from_batch = tf.concat([valid, tf.zeros_like(drawn, tf.bool)], 0)
                q = self._mixture(checks, name, ids, from_batch, uniform, training)
            else:
                q = tf.fill(tf.shape(ids), uniform)
            replicas.assign(self._calls, checks.or_else(self._calls + 1, self._calls.value()))
        q = checks.or_nan(tf.cast(q, self.dtype))
        for tensor in (ids, q):
            setattr(tensor, _MODE_MARK, self._mode)
        return ids, q

    def _listing(self) -> ItemFrequency:
        catalogue = self._frequency if self._catalogue is None else self._catalogue
        assert isinstance(catalogue, ItemFrequency)
        return catalogue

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

    def _mixture(
        self,
        checks: check.Checks,
        name: str,
        ids: tf.Tensor,
        from_batch: tf.Tensor,
        uniform: tf.Tensor,
        training: Any,
    ) -> tf.Tensor:
        assert self._num_uniform is not None
        self._frequency.warn_if_flat()
        p = tf.cast(self._frequency.estimate(checks, name, ids, training, from_batch), tf.float64)
        counts, _, listed = self._listing().look_up(ids)
        if self._listing() is self._frequency:
            # An item listed with a count of 0 truly never comes from the batch.
            p *= tf.cast(tf.logical_not(listed) | (counts > 0), tf.float64)
        uniform *= tf.cast(listed, tf.float64)
        batch_size, num_uniform = tf.reduce_sum(tf.cast(from_batch, tf.int32)), self._num_uniform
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


def _checked_catalogue(catalogue: Any, frequency: Frequency, name: str) -> ItemFrequency | None:
    if catalogue is None and not isinstance(frequency, ItemFrequency):
        raise ValueError(
            "`catalogue` is None, but a StreamingFrequency does not know which ids exist. Pass "
            "the ids to draw from."
        )
    if catalogue is None or isinstance(catalogue, ItemFrequency):
        return catalogue
    return ItemFrequency.of_catalogue(catalogue, name)
