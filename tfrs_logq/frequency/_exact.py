"""Probabilities from a table of exact counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrs_logq._checks import Checks
from tfrs_logq._frameworks import Array, context, variables, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._keras import base, state
from tfrs_logq.frequency import _counting
from tfrs_logq.frequency._base import Frequency, Reading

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
        self._padding_checked: object = None
        self._has_wide_ids = False

    @classmethod
    def from_counts(cls, ids: Any, counts: Any, **kwargs: Any) -> "ItemFrequency":
        """A layer in which `ids[i]` was drawn `counts[i]` times.

        The counts of a repeated id add up. A count of 0 lists an item that only uniform sampling
        can draw.
        """
        table = _table("counts", _counting.from_counts(ids, counts))
        layer = cls(**kwargs)
        layer.load_own_variables(table)
        return layer

    def adapt(self, data: Any) -> None:
        """Replaces the table by the counts in a `tf.data.Dataset`, array or list of ids.

        Pass the item of every training row, repeats included, not the catalogue.
        """
        self.load_own_variables(_table("data", _counting.count(data)))

    @classmethod
    def of_catalogue(cls, catalogue: Any, name: str) -> "ItemFrequency":
        """A table that serves only to list the ids in `catalogue`."""
        ids, counts = _counting.count(catalogue, "catalogue")
        if len(ids) == 0:
            raise ValueError("`catalogue` must hold at least one id, got none.")
        return cls.from_counts(ids, counts, name=name)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        super().load_own_variables(store)
        self._padding_checked = None
        keys = np.asarray(store["keys"])
        self._has_wide_ids = bool((keys != keys.astype(np.int32)).any())
        if self._corrects_batches:
            # Steps that are already traced will not ask again.
            self._check_spread()

    def warn_if_flat(self) -> None:
        is_checked = self._corrects_batches and context.is_eager()
        if not is_checked and context.can_read_variables() and not context.only_infers_shapes():
            self._corrects_batches = True
            self._check_spread()

    def warn_if_counted(self, padding_id: int | str | None) -> None:
        is_checked = self._padding_checked == padding_id and context.is_eager()
        if padding_id is None or is_checked or not context.can_read_variables():
            return
        self._padding_checked = padding_id
        keys, counts = map(variables.to_numpy, (self._keys, self._counts))
        self._once.warn(
            counts[keys == framework.host_keys(np.array([padding_id]))[0]].any(),
            f"{self._title} has counted the padding id {padding_id!r}, which makes every item's "
            "probability too small. Call `adapt` on the ids without their padding.",
        )

    def _check_spread(self) -> None:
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

    def _read(self, checks: Checks, ids: Array, training: Any, counted: Array | None) -> Reading:
        return self.look_up(ids)

    def look_up(self, ids: Array) -> Reading:
        """For [N] `ids`. An id that is listed with a count of 0 is known."""
        with xp.wide():
            wanted = framework.keys(ids)
            with self._store.nearby():
                keys = variables.read(self._keys)
                rows = xp.find(keys, wanted)
                is_listed = xp.equal(xp.take(keys, rows), wanted)
                counts = xp.where(is_listed, xp.take(variables.read(self._counts), rows), 0)
            return Reading(counts, variables.read(self._total), is_listed)

    def _num_items(self, checks: Checks, name: str, ids: Array) -> Array:
        """How many items it lists, once it is sure to hold some, and of the kind of `ids`."""
        self._require_ready(checks, name, ids, False)
        if id_arguments.is_empty(ids):
            state.require_id_kind(checks, name, id_arguments.is_text(ids), self._id_kind)
        with self._store.nearby():
            return checks.after(xp.size(variables.read(self._keys)))

    def _ids_at(self, rows: Array, as_text: bool) -> Array:
        """The listed ids with these numbers, which are below `_num_items`."""
        with self._store.nearby():
            if not as_text:
                return xp.take(variables.read(self._keys), rows)
            offsets = variables.read(self._offsets)
            starts, ends = xp.take(offsets, rows), xp.take(offsets, rows + 1)
            return framework.unpack_strings(self._words, starts, ends - starts)


def _table(name: str, counted: _counting.Counted) -> dict[str, Any]:
    ids, counts = counted
    total = int(counts.sum())
    if total == 0:
        raise ValueError(f"`{name}` must hold at least one draw, got none.")
    keys, is_text = framework.host_keys(ids), ids.dtype == object
    order = np.argsort(keys)
    strings = ids[order].tolist() if is_text else []
    joined = b"".join(strings)
    return {
        "format_version": state.FORMAT_VERSION,
        "id_kind": state.id_kind(is_text),
        "total": total,
        "keys": keys[order],
        "counts": counts[order],
        "words": np.frombuffer(joined + bytes(-len(joined) % 8), np.int64),
        "offsets": np.cumsum([0, *map(len, strings)]),
    }
