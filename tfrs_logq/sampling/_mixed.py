"""Uniform draws from the catalogue, beside or instead of the batch's items."""

import contextlib
import math
import random
from typing import Any

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq._checks import Checks, all_true
from tfrs_logq._frameworks import Array, replicas, variables, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._frequency.base import Frequency, TrainingMode, checked_frequency
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._inputs import mistakes
from tfrs_logq._keras import base, state
from tfrs_logq.frequency import ItemFrequency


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
        self._mode = _arguments.one_of("mode", mode, ("mixed", "uniform", "all"))
        if mode == "all" and num_uniform is not None:
            raise ValueError(f'`num_uniform` must be None in the mode "all", got {num_uniform!r}.')
        self._num_uniform = None if mode == "all" else _arguments.size("num_uniform", num_uniform)
        self._given_seed = None if seed is None else _arguments.integer("seed", seed, minimum=0)
        self._cross_replica = _arguments.flag("cross_replica", cross_replica)
        self._frequency = checked_frequency(frequency)
        self._catalogue = _checked_catalogue(catalogue, frequency, f"{self.name}_catalogue")
        # Python's generator is the one that `keras.utils.set_random_seed` fixes.
        actual_seed = random.getrandbits(31) if seed is None else seed
        self._seed = self._add_state("seed", np.int64(actual_seed))
        self._calls = self._add_state("calls", np.int64(0))

    @xp.plain_python
    def call(self, batch_item_ids: Any, training: bool | None = None) -> tuple[Array, Array]:
        """`training` is needed only with a `StreamingFrequency`, which counts the batch's ids."""
        name, checks = "batch_item_ids", Checks()
        batch = checks.after(checks.vector(name, id_arguments.as_ids(name, batch_item_ids, checks)))
        ids, uniform = self._draw(name, training, checks.verdict, batch)
        from_batch = xp.pad(all_true(batch), xp.size(ids), False)
        mode = TrainingMode(training, base.is_training(self, training))
        q = self._probabilities(name, mode, uniform, ids, from_batch)
        for output in (ids, q):
            mistakes.remember_sampler_mode(output, self._mode)
        return ids, q

    def _draw(
        self, name: str, training: Any, verdict: Array | None, batch: Array
    ) -> tuple[Array, Array]:
        """Returns `batch` with the drawn ids appended, and `1 / N`, or NaN if a check failed."""
        self._require_usable_state()
        checks, is_text = Checks(verdict), id_arguments.is_text(batch)
        with xp.wide():
            if self._mode == "mixed":
                # Check before drawing, so that a failed call does not advance the random state.
                self._frequency._require_ready(checks, name, batch, training)
            num_items = self._catalogue_table()._num_items(checks, name, batch)
            batch = checks.after(batch)
            with contextlib.nullcontext() if self._mode == "all" else self._exclusive(batch):
                calls = variables.read(self._calls)
                drawn = self._catalogue_table()._ids_at(self._rows(num_items, calls), is_text)
                if not is_text:
                    drawn = id_arguments.narrowed(checks, drawn, xp.dtype(batch))
                if self._mode != "all":
                    variables.assign(self._calls, checks.or_else(calls + 1, calls))
            uniform = xp.cast(1 / xp.cast(num_items, "float64"), self.dtype)
        return xp.concat([batch, checks.after(drawn)], 0), checks.or_nan(uniform)

    def _catalogue_table(self) -> ItemFrequency:
        catalogue = self._frequency if self._catalogue is None else self._catalogue
        assert isinstance(catalogue, ItemFrequency)
        return catalogue

    def _rows(self, num_items: Array, calls: Array) -> Array:
        if self._num_uniform is None:
            return xp.arange(num_items)
        stream = calls * replicas.count() + xp.cast(replicas.index(), "int64")
        seed = variables.read(self._seed)
        return framework.random_below(num_items, self._num_uniform, seed, stream)

    def _probabilities(
        self, name: str, mode: TrainingMode, uniform: Array, ids: Array, from_batch: Array
    ) -> Array:
        """The q of `_draw`'s ids. `from_batch` marks those that are among the B real rows."""
        if self._mode != "mixed":
            return xp.broadcast_to(uniform, [xp.size(ids)])
        self._frequency._warn_if_flat()
        has_passed = uniform > 0  # It is NaN after a failed check.
        p = self._frequency._estimate(name, mode, ids, from_batch & has_passed)
        with xp.wide():
            p, uniform = (xp.cast(x, "float64") for x in (p, uniform))
            q = xp.cast(self._mixture(ids, p, uniform, from_batch), self.dtype)
            return xp.where(has_passed, q, math.nan)

    def _mixture(self, ids: Array, p: Array, uniform: Array, from_batch: Array) -> Array:
        assert self._num_uniform is not None
        counts, _, is_listed = self._catalogue_table()._look_up(ids)
        assert is_listed is not None
        if self._catalogue_table() is self._frequency:
            # An item listed with a count of 0 truly never comes from the batch.
            p = p * xp.cast(~is_listed | (counts > 0), "float64")
        batch_size, num_uniform = xp.sum(xp.cast(from_batch, "int32")), self._num_uniform
        if self._cross_replica:
            batch_size = replicas.total(batch_size)
            num_uniform *= replicas.count_in_reach()
        in_batch = xp.cast(xp.maximum(batch_size - 1, 0), "float64")
        uniform = uniform * xp.cast(is_listed, "float64")
        q = (in_batch * p + num_uniform * uniform) / (in_batch + num_uniform)
        # q is 0 only for the unlisted positive of a one-row batch, which is never a negative.
        return xp.where(xp.not_equal(q, 0), q, p)

    def get_config(self) -> dict[str, Any]:
        tables = self._settings("frequency", "catalogue")
        own = self._settings("num_uniform", "mode", "cross_replica") | {"seed": self._given_seed}
        return super().get_config() | {name: base.serialize(x) for name, x in tables.items()} | own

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
    return ItemFrequency._of_catalogue(catalogue, name)
