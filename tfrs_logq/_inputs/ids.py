"""Arguments that hold ids."""

import math

import numpy as np

from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._core.batch import KeyLists
from tfrs_logq._frameworks import Array, Size, xp
from tfrs_logq._frameworks import ids as framework

as_array = framework.as_array
keys = framework.keys


def is_text(ids: Array) -> bool:
    return xp.dtype(ids) == "string"


def is_empty(ids: Array) -> bool:
    return 0 in check.shape(ids)


def as_ids(
    name: str, value: Array, checks: Checks | None = None, valid: Array | None = None
) -> Array:
    """`value` as integers or strings. Entries where `valid` is false are not checked.

    Floats pass where they are whole and exact, because Keras rebuilds and exports a model by
    calling it on float32 inputs.
    """
    ids = as_array(name, value)
    if check.is_floating(ids):
        if checks is None:
            return (own := Checks()).after(_whole_numbers(own, name, ids, valid))
        return _whole_numbers(checks, name, ids, valid)
    if not is_text(ids) and "int" not in xp.dtype(ids):
        raise ValueError(f"`{name}` must hold integers or strings, got {xp.dtype(ids)}.")
    return ids


def _whole_numbers(checks: Checks, name: str, ids: Array, valid: Array | None) -> Array:
    # The limit itself is refused too, because the next integer rounds to it.
    dtype = xp.dtype(ids)
    limit = check.rounded_from(dtype)
    numbers = xp.cast(ids, "float64")
    if valid is not None:
        numbers = xp.where(valid, numbers, 0)
    is_exact = (abs(numbers) < limit) & xp.equal(numbers, xp.floor(numbers))
    checks.require(
        xp.all(is_exact),
        f"`{name}` must hold integers or strings, got {dtype} values such as {{}}. Such floats "
        f"stand for ids only if they are whole and below {limit}: keep ids as integers from the "
        "start, and export with an `input_signature` that says so.",
        lambda: xp.max(xp.where(~is_exact, numbers, -math.inf)),
    )
    return xp.cast(numbers, "int64")


def narrowed(checks: Checks, ids: Array, dtype: str, what: str = "stored ids") -> Array:
    """Casts integer `ids` to the type of the batch's ids, which must be wide enough for them."""
    result = xp.cast(ids, dtype)
    checks.require(
        xp.all(xp.equal(xp.cast(result, xp.dtype(ids)), ids)),
        f"The batch's ids are {dtype}, which cannot hold all {what}. Pass int64 ids.",
    )
    return result


def exceed_32_bits(keys: np.ndarray) -> bool:
    return bool((keys != keys.astype(np.int32)).any())


def joined_strings(strings: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The strings' bytes as int64 words, and the offsets where each starts and the last ends."""
    joined = b"".join(strings)
    words = np.frombuffer(joined + bytes(-len(joined) % 8), np.int64)
    return words, np.cumsum([0, *map(len, strings)])


def strings_at(words: Array, offsets: Array, rows: Array) -> Array:
    """Reads the strings with the [N] numbers `rows` out of the result of `joined_strings`."""
    starts, ends = xp.take(offsets, rows), xp.take(offsets, rows + 1)
    return framework.unpack_strings(words, starts, ends - starts)


def is_item(item_ids: Array, padding_id: object) -> Array | None:
    if padding_id is None:
        return None
    if is_text(item_ids) != isinstance(padding_id, str):
        raise ValueError(
            f"`padding_id` is {padding_id!r}, but `item_ids` holds {xp.dtype(item_ids)}. Both "
            "must be integers, or both strings."
        )
    return xp.not_equal(item_ids if is_text(item_ids) else keys(item_ids), padding_id)


def same_kind(name: str, given: Array, other_name: str, other: Array) -> None:
    """Raises if one holds strings and the other integers, since no id would ever match."""
    if is_text(given) != is_text(other) and not is_empty(given):
        raise ValueError(
            f"`{name}` must be of the same kind as `{other_name}`, got {xp.dtype(given)} and "
            f"{xp.dtype(other)}."
        )


def exclusions(
    checks: Checks, value: Array, num_lists: Size, items: tuple[str, Array], is_real: Array = None
) -> KeyLists:
    """`exclude_ids` as lists of keys. `items` is the name and value of the candidates' ids."""
    name = "exclude_ids"
    lists, index = framework.maybe_ragged(name, value), None
    if framework.is_ragged(lists):
        if lists.shape.rank != 2:
            raise ValueError(f"`{name}` must have shape [B, L], got {lists.shape}.")
        given, index = as_ids(name, lists.values, checks), framework.dense_index(lists)
    else:
        given = check.ranked(name, as_array(name, lists), (2,), "[B, L]")
        given = as_ids(name, given, checks, per_entry(is_real))
    same_kind(name, given, *items)
    count = xp.size(given if index is None else index)
    message = f"`{name}` has {{}} rows for {{}} queries."
    checks.require(xp.equal(count, num_lists), message, count, num_lists)
    return KeyLists(keys(given), index)


def both(a: Array | None, b: Array | None) -> Array | None:
    """`a & b`, where None means all true."""
    if a is None:
        return b
    return a if b is None else a & b


def per_entry(is_real: Array | None) -> Array | None:
    """A [B] mask as [B, 1], which broadcasts against [B, K] ids."""
    return None if is_real is None else xp.expand_dims(is_real, 1)
