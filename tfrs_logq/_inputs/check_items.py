"""The first step for ids: checks the call of `SampledSoftmax`, and makes its rows flat."""

from typing import NamedTuple

from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._core.batch import KeyLists
from tfrs_logq._frameworks import Array, Size, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids, numbers

_LAYOUTS = (
    "[B] with queries [B, D] or [B, H, D], [B, T] with queries [B, T, D], or [B, P] with queries "
    "[B, D]"
)


class ItemArguments(NamedTuple):
    """The unchecked arguments of `layers.SampledSoftmax.call`, which describes each."""

    query_embeddings: Array
    item_ids: Array
    sample_weight: Array | None = None
    exclude_ids: Array | None = None
    negative_ids: Array | None = None
    keras_mask: Array | None = None  # of the queries


class _Layout(NamedTuple):
    given: Array  # dense or ragged
    flat: Array  # [R]
    owners: Array  # [R]: the row of `given` that each comes from
    num_owners: Size

    @property
    def is_ragged(self) -> bool:
        return framework.is_ragged(self.given)

    def shaped(self, per_entry: Array) -> Array:
        if self.is_ragged:
            return self.given.with_values(per_entry)
        return xp.ensure_shape(xp.reshape_like(per_entry, self.given), xp.shape(self.given))

    def as_lists(self) -> KeyLists:
        if self.is_ragged:
            return KeyLists(ids.keys(self.flat), framework.dense_index(self.given))
        return KeyLists(ids.keys(self.given))


class CheckedItems:
    """R rows, one for each entry of the B lists of `item_ids`. A mask of None means all true."""

    def __init__(
        self, checks: Checks, given: ItemArguments, padding_id: object, temperature: Array | None
    ) -> None:
        layout = _layout(checks, given.item_ids)
        _, flat, self.owners, count = layout  # `owners` is [R]: the list that each row is from.
        # With several positives in a list, there is a query for each list, and not for each row.
        queries, self.has_several = _queries(checks, given.query_embeddings, layout)
        weights = _weights(checks, given.sample_weight, layout)
        self.excluded: tuple[KeyLists, ...] = (layout.as_lists(),) if self.has_several else ()
        if given.exclude_ids is not None:
            self.excluded += (ids.exclusions(checks, given.exclude_ids, count, ("item_ids", flat)),)
        own_ids = _negative_ids(checks, given.negative_ids, layout)  # [B, K]
        self.temperature, self.padding_id = numbers.temperature(checks, temperature), padding_id
        self.is_real = ids.both(ids.is_item(flat, padding_id), _unmasked(checks, given, layout))
        checked = checks.after((queries, flat, weights, own_ids))
        self.queries, self.item_ids, self.weights, self.negative_ids = checked
        self.has_real_row, self.shaped_like_ids = None, layout.shaped
        if self.is_real is not None and (self.has_several or own_ids is not None):
            num_real = xp.segment_sum(xp.cast(self.is_real, "int32"), self.owners, count)
            self.has_real_row = num_real > 0  # [B]


def _negative_ids(checks: Checks, value: Array | None, layout: _Layout) -> Array | None:
    if value is None:
        return None
    name = "negative_ids"
    given = check.ranked(name, ids.as_ids(name, value, checks), (2,), "[B, K]")
    ids.same_kind(name, given, "item_ids", layout.flat)
    checks.same_size(name, xp.size(given), "queries", layout.num_owners)
    if xp.dtype(given) == xp.dtype(layout.flat):
        return given
    return ids.narrowed(checks, given, xp.dtype(layout.flat), f"of `{name}`")


def _unmasked(checks: Checks, given: ItemArguments, layout: _Layout) -> Array | None:
    """The Keras mask of a sequence's queries, with one entry for each row."""
    mask = given.keras_mask
    if mask is None or xp.rank(layout.given) != 2 or len(given.query_embeddings.shape) != 3:
        return None
    return xp.cast(_entries(checks, "the queries' Keras mask", mask, layout), "bool")


def _layout(checks: Checks, value: Array) -> _Layout:
    name = "item_ids"
    given = framework.maybe_ragged(name, value)
    if framework.is_ragged(given):
        if given.shape.rank != 2:
            raise ValueError(f"`{name}` must have shape {_LAYOUTS}, got {given.shape}.")
        given = given.with_values(ids.as_ids(name, given.values, checks))
        owners = xp.cast(given.value_rowids(), "int32")
        return _Layout(given, given.values, owners, given.nrows("int32"))
    given = check.ranked(name, ids.as_ids(name, value, checks), (1, 2), _LAYOUTS)
    owners = xp.arange(xp.size(given))
    if xp.rank(given) == 2:
        sizes = [xp.size(given), xp.size(given, 1)]
        owners = xp.reshape(xp.broadcast_to(xp.expand_dims(owners, 1), sizes), [-1])
    return _Layout(given, xp.reshape(given, [-1]), owners, xp.size(given))


def _queries(checks: Checks, value: Array, layout: _Layout) -> tuple[Array, bool]:
    """The queries, with a sequence's flattened, and whether each has several positives."""
    if framework.is_ragged(value):
        return numbers.queries(_entries(checks, "query_embeddings", value, layout)), False
    queries, is_nested = numbers.queries(value), xp.rank(layout.given) == 2
    checks.same_size("item_ids", layout.num_owners, "queries", xp.size(queries))
    if is_nested and xp.rank(queries) == 3:
        return _entries(checks, "query_embeddings", queries, layout), False
    return queries, is_nested


def _entries(checks: Checks, name: str, value: Array, layout: _Layout) -> Array:
    """Flattens `value`, which has an entry for each of the [B, T] ids, in the order of the ids."""
    given = layout.given
    if framework.is_ragged(value) != layout.is_ragged:
        raise ValueError(
            f"`{name}` of shape {xp.shape(value)} has an entry for each of `item_ids`, of shape "
            f"{xp.shape(given)}, so both must be dense or both ragged."
        )
    if layout.is_ragged:
        lengths = tuple(xp.cast(part.row_lengths(), "int32") for part in (value, given))
        checks.same_size(name, xp.size(lengths[0]), "rows in `item_ids`", xp.size(lengths[1]))
        is_alike = xp.all(xp.equal(*checks.after(lengths)))
        checks.require(is_alike, f"`{name}` must have the row lengths of `item_ids`.")
        return value.values
    count, length = xp.size(value, 0), xp.size(value, 1)
    message = f"`{name}` starts with the sizes [{{}}, {{}}], but `item_ids` has shape [{{}}, {{}}]."
    checks.same_first_sizes(value, given, message)
    rest = [xp.size(value, axis) for axis in range(2, xp.rank(value))]
    return xp.reshape(value, [count * length, *rest])


def _weights(checks: Checks, value: Array | None, layout: _Layout) -> Array:
    name = "sample_weight"
    if value is None:
        return xp.full([xp.size(layout.flat)], 1, "float32")
    value = framework.maybe_ragged(name, value)
    if not framework.is_ragged(value):
        value = xp.asarray(value, "float64")
    dtype, sizes = check.working_dtype(value), check.shape(value)
    if xp.rank(layout.given) == 2 and len(sizes) == 2 and sizes[1] != 1:
        return xp.cast(_entries(checks, name, value, layout), dtype)
    weights = numbers.row_weights(checks, value, layout.num_owners, dtype)
    return xp.lookup(checks.after(weights), layout.owners)
