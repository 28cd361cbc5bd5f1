"""Probabilities from a table of exact counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrs_logq._checks import Checks
from tfrs_logq._frameworks import Array, context, variables, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._frequency import counting
from tfrs_logq._frequency.base import Frequency, StoredCounts
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._keras import base, state

# Fewer items may have equal counts by design or by chance.
_IMPLAUSIBLY_FLAT = 20


@base.registered
class ItemFrequency(Frequency):
    """Maps each id to `count / total`, from exact 64-bit counts.

    Fill it with `adapt` or `from_counts`; using it before is an error. Ids are integers or strings,
    in any shape. An unseen id gets `0.5 / total`. The table is saved with the model and in the
    layer's config.

    >>> frequency = ItemFrequency()
    >>> frequency.adapt(["a", "b", "a", "a"])
    >>> frequency(["a", "b", "unseen"]).numpy().tolist()
    [0.75, 0.25, 0.125]
    """

    _WHEN_EMPTY = "Call `adapt` on the training ids, or build it with `from_counts`."

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # Not of size 0: TensorFlow crashes when it broadcasts such a variable to other workers.
        nothing = np.zeros(1, np.int64)
        self._total = self._add_state("total", np.int64(0))
        self._keys = self._add_state("keys", nothing, resizable=True)
        self._counts = self._add_state("counts", nothing, resizable=True)
        # String ids, in key order: their joined bytes, and where each starts and the last ends.
        self._words = self._add_state("words", nothing, resizable=True)
        self._offsets = self._add_state("offsets", nothing, resizable=True)
        self._corrects_batches = False
        self._may_be_flat = False
        # The padding ids of the layers that use this table, and those known to have no count.
        self._padding_ids = base.Hidden(set[int | str]())
        self._uncounted = base.Hidden(set[int | str]())
        self._has_wide_ids = False

    @classmethod
    def from_counts(cls, ids: Any, counts: Any, **kwargs: Any) -> "ItemFrequency":
        """A layer in which `ids[i]` was drawn `counts[i]` times.

        The counts of a repeated id add up. A count of 0 lists an item that only uniform sampling
        can draw.
        """
        stored = counting.as_state("counts", counting.from_counts(ids, counts))
        layer = cls(**kwargs)
        layer.load_own_variables(stored)
        return layer

    def adapt(self, data: Any) -> None:
        """Replaces the table by the counts in a `tf.data.Dataset`, array or list of ids.

        Pass the item of every training row, repeats included, not the catalogue.
        """
        stored = counting.as_state("data", counting.count(data))
        # A training step that is already traced will not repeat its check, so do it here.
        for padding_id in self._padding_ids.value:
            self._refuse_counted(padding_id, stored["keys"], stored["counts"])
        self.load_own_variables(stored)

    @classmethod
    def _of_catalogue(cls, catalogue: Any, name: str) -> "ItemFrequency":
        """A table that serves only to list the ids in `catalogue`."""
        ids, counts = counting.count(catalogue, "catalogue")
        if len(ids) == 0:
            raise ValueError("`catalogue` must hold at least one id, got none.")
        return cls.from_counts(ids, counts, name=name)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        super().load_own_variables(store)
        self._uncounted.value.clear()
        self._has_wide_ids = id_arguments.exceed_32_bits(np.asarray(store["keys"]))
        if self._corrects_batches:
            # A training step that is already traced will not repeat its check, so do it here.
            self._check_spread()

    def _warn_if_flat(self) -> None:
        is_checked = self._corrects_batches and context.is_eager()
        if not is_checked and context.can_read_variables() and not context.only_infers_shapes():
            self._corrects_batches = True
            self._check_spread()

    def _require_uncounted(self, padding_id: int | str | None) -> None:
        is_checked = padding_id in self._uncounted.value and context.is_eager()
        if padding_id is None or is_checked or context.only_infers_shapes():
            return
        self._padding_ids.value.add(padding_id)
        if context.can_read_variables():
            keys, counts = variables.to_numpy(self._keys), variables.to_numpy(self._counts)
            self._refuse_counted(padding_id, keys, counts)
            self._uncounted.value.add(padding_id)

    def _refuse_counted(self, padding_id: int | str, keys: np.ndarray, counts: np.ndarray) -> None:
        (padding_key,) = framework.host_keys(np.array([padding_id]))
        count = counts[keys == padding_key].sum()
        if count > 0:
            raise ValueError(
                f"{self._title} has counted the padding id {padding_id!r}, {count} times. Either "
                "the ids for `adapt` held padding: leave it out. Or that id is a real item, which "
                "would never be trained: `mask_zero=True` hides item 0 of `datasets`, and "
                "yesterday's `padding_id=num_items` is today's first new item. Then give a "
                "`padding_id` that is no item's."
            )

    def _check_spread(self) -> None:
        if self._may_be_flat:
            return
        counts = variables.to_numpy(self._counts)
        counts = counts[counts > 0]
        self._once.warn(
            len(counts) >= _IMPLAUSIBLY_FLAT and counts.min() == counts.max(),
            f"{self._title} has the same count for every item, so it leaves in-batch negatives "
            "uncorrected. Call `adapt` on the item of every training row, repeats included, not on "
            "the catalogue.",
        )

    def _require_ready(self, checks: Checks, name: str, ids: Array, training: Any) -> None:
        super()._require_ready(checks, name, ids, training)
        if self._has_wide_ids and not context.only_infers_shapes():
            framework.require_room(name, xp.dtype(ids), self._title)

    def _read(
        self, checks: Checks, ids: Array, training: Any, counted: Array | None
    ) -> StoredCounts:
        return self._look_up(ids)

    def _look_up(self, ids: Array) -> StoredCounts:
        """Looks up [N] `ids`. An id that is listed with a count of 0 is known."""
        with xp.wide():
            wanted = framework.keys(ids)
            with self._store.nearby():
                rows = variables.find(self._keys, wanted)
                is_listed = xp.equal(variables.take(self._keys, rows), wanted)
                counts = xp.where(is_listed, variables.take(self._counts, rows), 0)
            return StoredCounts(counts, variables.read(self._total), is_listed)

    def _num_items(self, checks: Checks, name: str, ids: Array) -> Array:
        """The number of items. It raises if there are none, or if `ids` are of the other kind."""
        self._require_ready(checks, name, ids, False)
        if id_arguments.is_empty(ids):
            state.require_id_kind(checks, name, id_arguments.is_text(ids), self._id_kind)
        with self._store.nearby():
            return checks.after(variables.length(self._keys))

    def _ids_at(self, rows: Array, as_text: bool) -> Array:
        """The listed ids with these numbers, which are below `_num_items`."""
        with self._store.nearby():
            if not as_text:
                return variables.take(self._keys, rows)
            return id_arguments.strings_at(self._words, variables.read(self._offsets), rows)
