"""Checks the numbers that go straight into a table, where -1 would wrap round and 1.5 be cut."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrs_logq._checks import Checks, is_floating, rounded_from
from tfrs_logq._frameworks import Array, context, ids, xp
from tfrs_logq._keras import specs
from tfrs_logq._keras.feeds import Feed
from tfrs_logq._keras.specs import Nest
from tfrs_logq.models import _data


def require_valid(name: str, x: Nest, paddings: Mapping[Feed, object]) -> None:
    """Raises for a wrong number in the arrays that have values. A feed may hold its padding."""
    leaves = specs.leaves(x)
    for feed, padding_id in paddings.items():
        numbers = _data.values(leaves[feed.path]) if feed.path in leaves else None
        if numbers is None or numbers.dtype.kind not in "iuf" or not numbers.size:
            continue
        limit = _limit(feed, leaves[feed.path])
        if numbers.dtype.kind != "f" and numbers.min() >= 0 and numbers.max() < limit:
            continue
        with np.errstate(invalid="ignore"):
            wrong = numbers[~_is_valid(numbers, limit, padding_id)]
        if wrong.size:
            raise ValueError(f"{_expected(name, feed, limit)} It holds {wrong[0]}.")


def checked(checks: Checks, name: str, x: Nest, paddings: Mapping[Feed, object]) -> Nest:
    """The same check inside a step. Where it cannot raise, row 0 stands in for a wrong number."""
    leaves = specs.leaves(x)
    for feed, padding_id in () if context.only_infers_shapes() else paddings.items():
        given = leaves.get(feed.path)
        # An IdEmbedding raises by itself where it can.
        if given is None or (feed.knows_ids and not context.shapes_are_fixed()):
            continue
        if _data.values(given) is not None:
            require_valid(name, x, {feed: padding_id})
        elif not ids.is_ragged(given) and xp.dtype(given) not in ("string", "bool"):
            numbers, limit = given if is_floating(given) else ids.keys(given), _limit(feed, given)
            is_valid = _is_valid(numbers, limit, padding_id)
            message = _expected(name, feed, limit).replace("{", "{{").replace("}", "}}")
            checks.require(xp.all(is_valid), message)
            stand_in = xp.full([], 0, xp.dtype(given))
            leaves[feed.path] = checks.after(xp.where(is_valid, given, stand_in))
    return specs.mapped_with_paths(lambda path, _: leaves[path], x)


def _limit(feed: Feed, given: Array) -> int:
    exact = [rounded_from(dtype) for dtype in (feed.dtype, specs.of(given).dtype)]
    # An `IdEmbedding` also takes the number after its last row, as padding.
    return min(feed.num_rows + 1 if feed.knows_ids else feed.num_rows, *exact)


def _is_valid(numbers: Any, limit: int, padding_id: object) -> Any:
    """For NumPy's arrays and the framework's alike."""
    equal = np.equal if isinstance(numbers, np.ndarray) else xp.equal
    is_whole = equal(numbers % 1, 0)
    is_row = is_whole & (numbers >= 0) & (numbers < limit)
    return is_row | equal(numbers, padding_id) if isinstance(padding_id, int) else is_row


def _expected(name: str, feed: Feed, limit: int) -> str:
    expected = (
        f"`{specs.name_of(feed.path, name)}` goes straight into {type(feed.table).__name__} "
        f"{feed.table.name!r}, so it must hold whole numbers from 0 to {limit - 1}."
    )
    if limit >= feed.num_rows:
        return expected
    return (
        f"{expected} Larger ones would be rounded on the way, as floats: pass integers, and start "
        'the tower with a `keras.Input` of `dtype="int32"`.'
    )
