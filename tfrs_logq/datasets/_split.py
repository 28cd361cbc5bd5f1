"""Splits a log into train, validation and test parts."""

from numbers import Integral, Real
from typing import Literal, overload

import numpy as np

from tfrs_logq.datasets._interactions import Interactions, select_rows

_TEST_FRACTION = 0.2
_TRAIN, _VALIDATION, _TEST = range(3)


@overload
def split(
    interactions: Interactions,
    *,
    test_fraction: float = ...,
    by: str = ...,
    seed: int = ...,
    validation: Literal[False] = ...,
) -> tuple[Interactions, Interactions]: ...


@overload
def split(
    interactions: Interactions,
    *,
    test_fraction: float = ...,
    by: str = ...,
    seed: int = ...,
    validation: float,
) -> tuple[Interactions, ...]: ...


def split(
    interactions: Interactions,
    *,
    test_fraction: float = _TEST_FRACTION,
    by: str = "random",
    seed: int = 0,
    validation: bool | float = False,
) -> tuple[Interactions, ...]:
    """Splits a log into (train, test), or (train, validation, test).

    The parts share the log's vocabularies and keep its order. All repeats of a (user, item) pair
    go to the same part, so no held-out pair is trained on.

    Args:
        interactions: The log.
        test_fraction: The share of distinct pairs to hold out, unless `by` is "last".
        by: "random"; "time" to hold out the pairs that first appear latest; or "last" to hold out
            that one pair of each user who has another to train on.
        seed: Fixes the random choice, and the choice among equal times.
        validation: True takes a validation part from train, by the rule that chose test. A number
            gives its share of all distinct pairs. Either way, test stays as it was.
    """
    _check_arguments(interactions, test_fraction, by, seed, validation)
    users, items = np.asarray(interactions.pairs, dtype=np.int64).T
    distinct, pair_of_event = np.unique(users * interactions.num_items + items, return_inverse=True)

    order = np.random.default_rng(seed).permutation(len(distinct))
    times = interactions.timestamps
    if by != "random" and times is not None and len(times):
        first_seen = np.full(len(distinct), times.max())
        np.minimum.at(first_seen, pair_of_event, times)
        order = order[np.argsort(first_seen[order], kind="stable")]

    part_of_pair = np.empty(len(distinct), dtype=np.int8)
    if by == "last":
        part_of_pair[order] = _last_of_each(distinct[order] // interactions.num_items, validation)
    else:
        part_of_pair[order] = _last_shares(len(distinct), test_fraction, validation)
    part_of_event = part_of_pair[pair_of_event]
    parts = (_TRAIN, _VALIDATION, _TEST) if validation else (_TRAIN, _TEST)
    return tuple(select_rows(interactions, part_of_event == part) for part in parts)


def _check_arguments(
    interactions: Interactions, test_fraction: float, by: str, seed: int, validation: float
) -> None:
    if not isinstance(interactions, Interactions):
        raise TypeError(f"interactions must be an Interactions, got {type(interactions).__name__}.")
    if not _is_fraction(test_fraction):
        raise ValueError(f"test_fraction must be above 0 and below 1, got {test_fraction!r}.")
    if by not in ("random", "time", "last"):
        raise ValueError(f"by must be 'random', 'time' or 'last', got {by!r}.")
    if not isinstance(seed, Integral) or seed < 0:
        raise ValueError(f"seed must be a non-negative integer, got {seed!r}.")
    if not isinstance(validation, bool) and not _is_fraction(validation):
        raise ValueError(
            f"validation must be True, False, or above 0 and below 1, got {validation!r}."
        )
    if by == "last" and (test_fraction != _TEST_FRACTION or _is_fraction(validation)):
        raise ValueError(
            "by='last' holds out one pair per user and takes no fraction, got "
            f"test_fraction={test_fraction} and validation={validation}. "
            "Leave out test_fraction, and set validation to True or False."
        )
    if by != "random" and interactions.timestamps is None:
        raise ValueError(
            f"by={by!r} needs timestamps, and this log has none. "
            "Name their column with time_column (--time-column) when you load it."
        )


def _is_fraction(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


def _last_shares(num_pairs: int, test_fraction: float, validation: float) -> np.ndarray:
    """The part of each pair, earliest first."""
    num_test = round(test_fraction * num_pairs)
    num_validation = num_test if validation is True else round(validation * num_pairs)
    sizes = {"train": num_pairs - num_validation - num_test, "test": num_test}
    asked = f"test_fraction={test_fraction}"
    if validation:
        sizes["validation"] = num_validation
        asked += f" with validation={validation}"
    for side in ("test", "validation", "train"):
        if sizes.get(side, 1) < 1:
            raise ValueError(
                f"{asked} of {num_pairs} distinct pairs leaves the {side} side empty; "
                "each side needs at least one pair."
            )
    return np.repeat([_TRAIN, _VALIDATION, _TEST], [sizes["train"], num_validation, num_test])


def _last_of_each(users: np.ndarray, validation: float) -> np.ndarray:
    """The part of each pair, given its user, earliest first. A user's first is always train."""
    parts = np.full(len(users), _TRAIN)
    for needed, part in enumerate((_TEST, _VALIDATION) if validation else (_TEST,), start=2):
        latest_first = np.flatnonzero(parts == _TRAIN)[::-1]
        _, last, counts = np.unique(users[latest_first], return_index=True, return_counts=True)
        if not (counts > 1).any():
            raise ValueError(
                f"by='last' needs a user with at least {needed} distinct items, and this log has "
                "none. Split it by 'random' or 'time'."
            )
        parts[latest_first[last[counts > 1]]] = part
    return parts
