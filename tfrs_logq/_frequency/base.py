"""The interface through which others reach a frequency table, and what both tables share."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq._checks import Checks, WarnOnce
from tfrs_logq._frameworks import Array, context, variables, xp
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._inputs.correct import Estimator
from tfrs_logq._keras import base, state

# An unseen id counts as half a draw: rarer than any seen one, but with a finite logarithm.
_UNSEEN_COUNT = 0.5
# In a smaller batch, most ids may be new by chance.
_ENOUGH_TO_JUDGE = 64


class StoredCounts(NamedTuple):
    """The counts that a table has for some ids."""

    counts: Array
    total: Array
    is_known: Array | None  # None if the table has just counted them


class TrainingMode(NamedTuple):
    """Whether a table is being called in training."""

    training: Any  # the caller's argument, which may be None
    is_training: bool  # inferred from the recording of gradients if `training` is None


class Frequency(state.TableLayer):
    _WHEN_EMPTY: str
    _total: Array

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._id_kind = self._add_state("id_kind", np.int64(0))
        self._once = WarnOnce()

    @xp.plain_python
    def call(self, ids: Any, training: bool | None = None) -> Array:
        """The probability of each id. Only a `StreamingFrequency` needs `training`."""
        checks = Checks()
        ids = checks.after(id_arguments.as_ids("ids", ids, checks))
        flat = xp.reshape(ids, [-1])
        mode = TrainingMode(training, base.is_training(self, training))
        q = self._estimate("ids", mode, flat, checks.counted(flat, None))
        return checks.or_nan(xp.reshape_like(q, ids))

    def _estimate(self, name: str, mode: TrainingMode, ids: Array, counted: Array | None) -> Array:
        """Like `call`, for [N] checked ids. `name` is the argument that error messages blame.

        Where `counted` is false, an id is only looked up: it changes nothing and causes no error.
        """
        checks, training = Checks(), mode.training
        with xp.wide():
            self._require_ready(checks, name, ids, training)
            found = self._read(checks, ids, training, counted)
            counts = xp.maximum(xp.cast(found.counts, "float64"), _UNSEEN_COUNT)
            q = xp.cast(xp.minimum(counts / xp.cast(found.total, "float64"), 1), self.dtype)
        # Held-out data may well be mostly new items.
        if found.is_known is not None and training is not False:
            self._require_known(checks, name, mode, found.is_known, counted)
        return checks.or_nan(q)

    def _counts_of(self, name: str, ids: np.ndarray) -> np.ndarray:
        checks, given = Checks(), id_arguments.as_ids(name, ids)
        with xp.beside(given), xp.wide():
            self._require_ready(checks, name, given, False)
            return xp.to_numpy(checks.after(self._read(checks, given, False, None).counts))

    def _require_ready(self, checks: Checks, name: str, ids: Array, training: Any) -> None:
        self._require_usable_state()
        if not id_arguments.is_empty(ids):
            state.require_id_kind(checks, name, id_arguments.is_text(ids), self._id_kind)
        if not self._learns(training):
            checks.require(
                variables.read(self._total) > 0,
                f"{type(self).__name__} is empty. {self._WHEN_EMPTY} After a restore, this means "
                "that the checkpoint lacked it: make the layer an attribute of the model.",
            )

    def _learns(self, training: Any) -> bool:
        return False

    def _warn_if_flat(self) -> None:
        """Warns if all counts are equal, which would leave in-batch negatives uncorrected."""

    def _require_uncounted(self, padding_id: int | str | None) -> None:
        """Raises if the table has counted the id that the calling layer treats as padding."""

    def _read(
        self, checks: Checks, ids: Array, training: Any, counted: Array | None
    ) -> StoredCounts:
        """Looks up [N] `ids`. A table that learns in this call counts them first."""
        raise NotImplementedError

    def _require_known(
        self, checks: Checks, name: str, mode: TrainingMode, is_known: Array, counted: Array | None
    ) -> None:
        message = (
            f"{type(self).__name__} does not know most of the ids in `{name}`. They all get the "
            "same probability, so the loss would go uncorrected. Fill it from today's training "
            "rows, with the ids that it is called with: both raw, or both after the same lookup. "
            "For validation on new items, pass `training=False`."
        )
        size = xp.size(is_known)
        ones = xp.full([size], 1, "float32")
        is_asked = ones if counted is None else xp.where(counted, ones, 0)
        num_asked, num_unknown = xp.sum(is_asked), xp.sum(xp.where(~is_known, is_asked, 0))
        if mode.is_training:
            checks.require((num_asked < _ENOUGH_TO_JUDGE) | (2 * num_unknown <= num_asked), message)
        if context.is_eager() and not (mode.is_training and size >= _ENOUGH_TO_JUDGE):
            # More than half, by two standard deviations, so that no small batch does it by chance.
            self._once.warn(num_unknown > num_asked / 2 + num_asked**0.5, message)


def in_batch_estimator(
    frequency: Frequency | None, name: str, mode: TrainingMode
) -> Estimator | None:
    """The function that gives in-batch negatives their q, or None if there is no table."""
    if frequency is None:
        return None
    frequency._warn_if_flat()
    return functools.partial(frequency._estimate, name, mode)


def checked_frequency(frequency: Any) -> Frequency:
    if not isinstance(frequency, Frequency):
        raise ValueError(
            f"`frequency` must be an ItemFrequency or a StreamingFrequency, got {frequency!r}."
        )
    return frequency
