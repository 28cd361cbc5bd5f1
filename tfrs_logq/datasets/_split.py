"""Splits a log into train, validation and test parts."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timezone
from numbers import Real

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq.datasets._interactions import Interactions, check_numbers
from tfrs_logq.datasets._order import note_item_order, require_known_order, sort_by, time_order

_TEST_FRACTION = 0.2
_TRAIN, _VALIDATION, _TEST, _NO_PART = np.arange(4, dtype=np.int8)
_Moment = float | str | date | np.datetime64


def split(
    interactions: Interactions,
    *,
    test_fraction: float = _TEST_FRACTION,
    by: str = "random",
    seed: int = 0,
    validation: bool | float = False,
    unit: str = "pair",
    count: int = 1,
    at: _Moment | None = None,
) -> tuple[Interactions, ...]:
    """Splits a log into (train, test), or (train, validation, test).

    The parts share the log's vocabularies and keep its order.

    Args:
        interactions: The log.
        test_fraction: The share of units to hold out. Under "item" it is a share of the items.
        by: What to hold out: "random" units; the latest units, by "time"; each user's "last"
            units; or all rows of each randomly chosen "item".
        seed: Fixes the random choice, and the choice among pairs with equal times.
        validation: True takes a validation part from train, by the rule that chose test. A number
            gives its share of all units. Either way, test stays as it was.
        unit: With "pair", a (user, item) pair goes to the part of its first row, so no held-out
            pair is trained on. Under "time" and "last", its repeats from after the start of the
            next part are in no part. With "row", each row is split alone, so a repeat can be held
            out.
        count: How many units "last" holds out per user. A user always keeps one to train on.
        at: Under "time", the start of the test part, in place of `test_fraction`. It is a number in
            the log's unit, or a date (ISO 8601 if text, UTC if it has no zone).
    """
    log, rule = interactions, _Rule(test_fraction, by, validation, unit, count, at)
    random = np.random.default_rng(_arguments.integer("seed", seed, minimum=0))
    users, items = check_numbers("interactions", log)
    if rule.goes_by_time:
        require_known_order(log, f"split(by={by!r})")
    if by == "time" and log.timestamps is None:
        raise ValueError(
            "by='time' needs timestamps, and this log has none. Name their column with "
            "time_column (--time-column) when you load it. by='last' can go by the log's order."
        )
    # Without timestamps, a row's position in the log serves as its time.
    times = np.arange(len(users)) if log.timestamps is None else log.timestamps

    if by == "item":
        has_rows = np.bincount(items) > 0
        part_of_item = np.empty(len(has_rows), dtype=np.int8)
        order = random.permutation(np.flatnonzero(has_rows))
        part_of_item[order] = rule.last_shares(len(order), times, "items")
        part_of_row = part_of_item[items]
    elif unit == "pair":
        part_of_row = _split_pairs(log, times, rule, random)
    elif by == "random":
        part_of_row = rule.assign(random.permutation(len(users)), users, times)
    elif rule.cut is not None and not validation:
        part_of_row = rule.assign(sort_by([times >= rule.cut]), users, times)
    else:
        log = note_item_order(log)
        part_of_row = rule.assign(time_order(log, per_user=by == "last"), users, times)
    return tuple(select_rows(log, np.flatnonzero(part_of_row == part)) for part in rule.parts)


@dataclass
class _Rule:
    """The options of `split`, which say how many units each part gets."""

    test_fraction: float
    by: str
    validation: float
    unit: str
    count: int
    at: _Moment | None

    def __post_init__(self) -> None:
        by, at, test_fraction = self.by, self.at, self.test_fraction
        _arguments.fraction("test_fraction", test_fraction)
        _arguments.one_of("by", by, ("random", "time", "last", "item"))
        _arguments.one_of("unit", self.unit, ("pair", "row"))
        if validation_is_share := not isinstance(self.validation, bool):
            _arguments.fraction("validation", self.validation)
        if by == "last" and (test_fraction != _TEST_FRACTION or validation_is_share):
            raise ValueError(
                "by='last' holds out a count per user and takes no fraction. "
                "Leave out test_fraction, and set validation to True or False."
            )
        if _arguments.integer("count", self.count) != 1 and by != "last":
            raise ValueError(f"count={self.count} needs by='last' (--split last), got by={by!r}.")
        if at is not None and by != "time":
            raise ValueError(f"at={at!r} needs by='time' (--split time), got by={by!r}.")
        if at is not None and test_fraction != _TEST_FRACTION:
            raise ValueError(f"at={at!r} and test_fraction={test_fraction} both set the cut.")
        self.cut = None if at is None else _as_time(at)
        self.goes_by_time = by in ("time", "last")
        self.parts = (_TRAIN, _VALIDATION, _TEST) if self.validation else (_TRAIN, _TEST)

    def assign(self, order: np.ndarray, users: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The part of each unit. The end of `order` is held out, or under "last" each user's."""
        parts = np.empty(len(order), dtype=np.int8)
        if self.by == "last":
            parts[order] = self.last_of_each(np.bincount(users))
        else:
            noun = "rows" if self.unit == "row" else "distinct pairs"
            parts[order] = self.last_shares(len(order), times, noun)
        return parts

    def last_shares(self, total: int, times: np.ndarray, noun: str) -> np.ndarray:
        """The part of each of `total` ordered units: train first, then validation, then test."""
        num_test, asked = round(self.test_fraction * total), f"test_fraction={self.test_fraction}"
        advice = ""
        if self.cut is not None and total:
            num_test, asked = int(np.count_nonzero(times >= self.cut)), f"at={self.at!r}"
            advice = (
                f": the times run from {times.min()} to {times.max()}, and the cut is {self.cut}. "
                "Dates count as Unix seconds; for times in another unit, give a number"
            )
        num_validation = num_test if self.validation is True else round(self.validation * total)
        sizes = {"test": num_test, "train": total - num_validation - num_test}
        if self.validation:
            sizes["validation"] = num_validation
            asked += f" with validation={self.validation}"
        for side, size in sizes.items():
            if size < 1:
                raise ValueError(f"{asked} of {total} {noun} leaves the {side} side empty{advice}.")
        return np.repeat([_TRAIN, _VALIDATION, _TEST], [sizes["train"], num_validation, num_test])

    def last_of_each(self, totals: np.ndarray) -> np.ndarray:
        """The part of each unit, for units sorted by user. `totals` counts each user's units."""
        needed = self.count + 2 if self.validation else 2
        most = int(totals.max(initial=0))
        if most < needed:
            raise ValueError(
                f"by='last' needs a user with at least {needed} "
                f"{'rows' if self.unit == 'row' else 'distinct items'}, and this log has none. "
                "Split it by 'random' or 'time'."
            )
        count = min(self.count, most)
        num_test = np.clip(totals - 1, 0, count)
        num_validation = np.clip(totals - 1 - num_test, 0, count if self.validation else 0)
        sizes = np.stack([totals - num_validation - num_test, num_validation, num_test], axis=1)
        return np.repeat(np.tile([_TRAIN, _VALIDATION, _TEST], len(totals)), sizes.ravel())


def _split_pairs(
    log: Interactions, times: np.ndarray, rule: _Rule, random: np.random.Generator
) -> np.ndarray:
    """The part of each row, when a pair goes where its first row belongs."""
    users, items = np.asarray(log.pairs, dtype=np.int64).T
    keys, pair_of_row = np.unique(users * log.num_items + items, return_inverse=True)
    pair_users = keys // log.num_items
    order = random.permutation(len(pair_users))
    if not rule.goes_by_time or not len(order):
        return rule.assign(order, pair_users, times)[pair_of_row]

    end = times.max()
    pair_times = np.full(len(order), end)
    np.minimum.at(pair_times, pair_of_row, times)
    order = sort_by([pair_times, pair_users] if rule.by == "last" else [pair_times], order)
    part_of_row = rule.assign(order, pair_users, pair_times)[pair_of_row]

    # A repeat from after the start of a later part would show the future to an earlier one.
    groups = users if rule.by == "last" else np.zeros_like(users)
    for part in rule.parts[1:]:
        held_out, starts = np.flatnonzero(part_of_row == part), np.full(log.num_users, end)
        np.minimum.at(starts, groups[held_out], times[held_out])
        part_of_row[(part_of_row < part) & (times > starts[groups])] = _NO_PART
    if rule.cut is not None:
        part_of_row[(part_of_row < _TEST) & (times >= rule.cut)] = _NO_PART
    return part_of_row


def _as_time(at: _Moment) -> float:
    if isinstance(at, Real) and not isinstance(at, bool) and math.isfinite(at):
        return at
    if isinstance(at, str | date | np.datetime64):
        text = str(at.astype("datetime64[us]") if isinstance(at, np.datetime64) else at)
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    raise ValueError(f"at must be a number or a date such as '2024-01-31', got {at!r}.")


def select_rows(log: Interactions, rows: np.ndarray) -> Interactions:
    return replace(
        log,
        pairs=np.take(log.pairs, rows, axis=0),
        timestamps=None if log.timestamps is None else log.timestamps[rows],
        ratings=None if log.ratings is None else log.ratings[rows],
    )
