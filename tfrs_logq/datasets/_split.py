"""Splits a log into train, validation and test parts."""

import math
from contextlib import suppress
from datetime import date, datetime, timezone
from numbers import Integral, Real
from typing import Literal, overload

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq.datasets._interactions import Interactions, select_rows, users_and_items
from tfrs_logq.datasets._order import stable_order

_TEST_FRACTION = 0.2
_TRAIN, _VALIDATION, _TEST = np.arange(3, dtype=np.int8)
Moment = float | str | date | np.datetime64


@overload
def split(
    interactions: Interactions,
    *,
    test_fraction: float = ...,
    by: str = ...,
    seed: int = ...,
    validation: Literal[False] = ...,
    unit: str = ...,
    count: int = ...,
    at: Moment | None = ...,
) -> tuple[Interactions, Interactions]: ...


@overload
def split(
    interactions: Interactions,
    *,
    test_fraction: float = ...,
    by: str = ...,
    seed: int = ...,
    validation: float,
    unit: str = ...,
    count: int = ...,
    at: Moment | None = ...,
) -> tuple[Interactions, ...]: ...


def split(
    interactions: Interactions,
    *,
    test_fraction: float = _TEST_FRACTION,
    by: str = "random",
    seed: int = 0,
    validation: bool | float = False,
    unit: str = "pair",
    count: int = 1,
    at: Moment | None = None,
) -> tuple[Interactions, ...]:
    """Splits a log into (train, test), or (train, validation, test).

    The parts share the log's vocabularies and keep its order.

    Args:
        interactions: The log.
        test_fraction: The share of units to hold out; under "item", of the items that have rows.
        by: "random"; "time" to hold out the latest units; "last" for each user's latest, in the
            log's order if it has no times; or "item" for all rows of randomly chosen items.
        seed: Fixes the random choice, and the choice among pairs with equal times.
        validation: True takes a validation part from train, by the rule that chose test. A number
            gives its share of all units. Either way, test stays as it was.
        unit: "pair" sends all repeats of a (user, item) pair to one part, at the time of the
            first, so no held-out pair is trained on. "row" splits rows, so that a repeat can be a
            target; among equal times, the log's order decides.
        count: How many units "last" holds out per user. A user always keeps one to train on.
        at: Under "time", holds out all from this time on, in place of `test_fraction`: a number in
            the log's unit, or a date (ISO 8601 if text, UTC if it has no zone).
    """
    users, items = users_and_items("interactions", interactions)
    times = interactions.timestamps
    _check_values(test_fraction, by, seed, validation, unit, count)
    _check_combination(test_fraction, by, validation, count, at, has_times=times is not None)
    random = np.random.default_rng(seed)

    # `order` lists the units, those to hold out last.
    unit_of_row: np.ndarray | slice
    if by == "item":
        noun, has_rows = "items", np.bincount(items) > 0
        unit_of_row = (np.cumsum(has_rows) - 1)[items]
        order = random.permutation(np.count_nonzero(has_rows))
    elif unit == "row":
        noun, unit_of_row = "rows", slice(None)
        order = random.permutation(len(users)) if by == "random" else np.arange(len(users))
    else:
        noun = "distinct pairs"
        users, unit_of_row = _distinct_pairs(users, items, interactions.num_items)
        order = random.permutation(len(users))
        if by != "random" and len(users):
            row_times = np.arange(len(items)) if times is None else times
            times = np.full(len(users), row_times.max())
            np.minimum.at(times, unit_of_row, row_times)
    if by in ("time", "last") and times is not None:
        order = order[stable_order(times[order])]

    part_of_unit = np.empty(len(order), dtype=np.int8)
    if by == "last":
        order = order[stable_order(users[order])]
        part_of_unit[order] = _last_of_each(np.bincount(users), count, validation, unit)
    else:
        num_test, asked = round(test_fraction * len(order)), f"test_fraction={test_fraction}"
        if at is not None and times is not None:
            num_test, asked = _count_from(at, times), f"at={at!r}"
        part_of_unit[order] = _last_shares(len(order), num_test, validation, asked, noun)
    part_of_row = part_of_unit[unit_of_row]
    parts = (_TRAIN, _VALIDATION, _TEST) if validation else (_TRAIN, _TEST)
    return tuple(select_rows(interactions, np.flatnonzero(part_of_row == part)) for part in parts)


def _check_values(
    test_fraction: float, by: str, seed: int, validation: float, unit: str, count: int
) -> None:
    if not _is_fraction(test_fraction):
        raise ValueError(f"test_fraction must be above 0 and below 1, got {test_fraction!r}.")
    if by not in ("random", "time", "last", "item"):
        raise ValueError(f"by must be 'random', 'time', 'last' or 'item', got {by!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be a non-negative integer, got {seed!r}.")
    if not isinstance(validation, bool) and not _is_fraction(validation):
        raise ValueError(
            f"validation must be True, False, or above 0 and below 1, got {validation!r}."
        )
    _arguments.one_of("unit", unit, ("pair", "row"))
    _arguments.integer("count", count)


def _check_combination(
    test_fraction: float, by: str, validation: float, count: int, at: Moment | None, has_times: bool
) -> None:
    if by == "last" and (test_fraction != _TEST_FRACTION or _is_fraction(validation)):
        raise ValueError(
            "by='last' holds out a count per user and takes no fraction, got "
            f"test_fraction={test_fraction} and validation={validation}. "
            "Leave out test_fraction, and set validation to True or False."
        )
    if count != 1 and by != "last":
        raise ValueError(f"count={count} needs by='last' (--split last), got by={by!r}.")
    if at is not None and by != "time":
        raise ValueError(f"at={at!r} needs by='time' (--split time), got by={by!r}.")
    if at is not None and test_fraction != _TEST_FRACTION:
        raise ValueError(f"at={at!r} and test_fraction={test_fraction} both set the cut. Give one.")
    if by == "time" and not has_times:
        raise ValueError(
            "by='time' needs timestamps, and this log has none. Name their column with "
            "time_column (--time-column) when you load it. by='last' can go by the log's order."
        )


def _is_fraction(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def _distinct_pairs(
    users: np.ndarray, items: np.ndarray, num_items: int
) -> tuple[np.ndarray, np.ndarray]:
    """The user of each distinct pair, in sorted order, and the pair of each row."""
    # Not `np.unique`, whose inverse alone takes most of the time that a split may.
    keys = users * num_items + items
    order = stable_order(keys)
    keys = keys[order]
    is_new = np.diff(keys, prepend=-1) > 0
    pair_of_row = np.empty_like(order)
    pair_of_row[order] = np.cumsum(is_new) - 1
    return keys[is_new] // num_items, pair_of_row


def _count_from(at: Moment, times: np.ndarray) -> int:
    cut = _as_time(at)
    num_later = int(np.count_nonzero(times >= cut))
    if len(times) and num_later in (0, len(times)):
        raise ValueError(
            f"at={at!r} is the time {cut}, which leaves the {'train' if num_later else 'test'} "
            f"side empty: the times run from {times.min()} to {times.max()}. "
            "Dates count as Unix seconds; for times in another unit, give a number."
        )
    return num_later


def _as_time(at: Moment) -> float:
    if isinstance(at, Real) and not isinstance(at, bool) and math.isfinite(at):
        return at
    if isinstance(at, str | date | np.datetime64):
        text = str(at.astype("datetime64[us]") if isinstance(at, np.datetime64) else at)
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    raise ValueError(f"at must be a number or a date such as '2024-01-31', got {at!r}.")


def _last_shares(total: int, num_test: int, validation: float, asked: str, noun: str) -> np.ndarray:
    """The part of each unit, earliest first."""
    num_validation = num_test if validation is True else round(validation * total)
    sizes = {"train": total - num_validation - num_test, "test": num_test}
    if validation:
        sizes["validation"] = num_validation
        asked += f" with validation={validation}"
    for side in ("test", "validation", "train"):
        if sizes.get(side, 1) < 1:
            raise ValueError(
                f"{asked} of {total} {noun} leaves the {side} side empty; "
                "each side needs at least one."
            )
    return np.repeat([_TRAIN, _VALIDATION, _TEST], [sizes["train"], num_validation, num_test])


def _last_of_each(totals: np.ndarray, count: int, validation: float, unit: str) -> np.ndarray:
    """The part of each unit, by user and earliest first, given each user's number of units."""
    needed = count + 2 if validation else 2
    most = int(totals.max(initial=0))
    if most < needed:
        raise ValueError(
            f"by='last' needs a user with at least {needed} "
            f"{'rows' if unit == 'row' else 'distinct items'}, and this log has none. "
            "Split it by 'random' or 'time'."
        )
    count = min(count, most)
    num_test = np.clip(totals - 1, 0, count)
    num_validation = np.clip(totals - 1 - num_test, 0, count if validation else 0)
    sizes = np.stack([totals - num_validation - num_test, num_validation, num_test], axis=1)
    return np.repeat(np.tile([_TRAIN, _VALIDATION, _TEST], len(totals)), sizes.ravel())
