from dataclasses import replace
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import Interactions, split

IDS = np.array(list("abcdefghij"), dtype=object)
# All 100 pairs, three times over; an event's time is its position.
LOG = Interactions(np.tile(np.argwhere(np.ones((10, 10))), (3, 1)), IDS, IDS, np.arange(300), IDS)


def distinct(log):
    return set(map(tuple, log.pairs.tolist()))


@pytest.mark.parametrize(
    ("by", "rows"), [("random", range(300)), ("time", np.r_[:100, 170:200, 270:300])]
)
def test_sides_share_no_pair_and_no_row(by, rows):
    train, test = split(LOG, test_fraction=0.3, by=by)
    assert (len(distinct(train)), len(distinct(test))) == (70, 30)
    assert not distinct(train) & distinct(test)
    assert sorted([*train.timestamps, *test.timestamps]) == list(rows)
    for side in (train, test):
        np.testing.assert_array_equal(side.pairs, LOG.pairs[side.timestamps])
        assert side.user_ids is side.item_ids is side.titles is IDS


def test_the_seed_decides_and_the_order_of_the_log_does_not():
    backwards = replace(LOG, pairs=LOG.pairs[::-1], timestamps=None)
    held_out = distinct(split(LOG, seed=1)[1])
    assert held_out == distinct(split(backwards, seed=1)[1])
    assert held_out != distinct(split(LOG, seed=2)[1])


def test_time_holds_out_the_pairs_first_seen_last():
    pairs = np.array([[2, 2], [0, 0], [1, 1], [0, 0]])
    log = Interactions(pairs, IDS, IDS, np.array([3, 9, 2, 1]))
    train, test = split(log, test_fraction=1 / 3, by="time")
    assert (train.timestamps.tolist(), test.pairs.tolist()) == ([2, 1], [[2, 2]])


def test_a_repeat_from_after_the_cut_is_in_neither_part(read):
    log = read("user,item,time\na,x,1\nb,y,2\na,y,3\nb,z,10\na,x,11\nb,y,5\nb,y,4\n")
    train, test = split(log, by="time", at=5)
    assert (train.timestamps.tolist(), test.timestamps.tolist()) == ([1, 2, 3, 4], [10])


@pytest.mark.parametrize(("by", "has_times"), [("time", True), ("last", True), ("last", False)])
def test_exactly_the_repeats_from_a_later_parts_time_are_dropped(by, has_times):
    random = np.random.default_rng(0)
    pairs, times = random.integers(10, size=(150, 2)), np.arange(150)
    times = random.permutation(times) if has_times else times
    log = Interactions(pairs, IDS, IDS, times if has_times else None, ratings=times)
    parts = split(log, by=by, validation=True)
    for number, part in enumerate(parts):
        own, expected = distinct(part), []
        for (user, item), time in zip(pairs, times, strict=True):
            later = [
                other.ratings[(other.pairs[:, 0] == user) | (by == "time")]
                for other in parts[number + 1 :]
            ]
            if (user, item) in own and all((time < others).all() for others in later):
                expected.append(time)
        assert part.ratings.tolist() == expected
    assert sum(len(distinct(part)) for part in parts) == len(distinct(log))


def test_equal_times_do_not_single_out_the_last_users():
    _, test = split(replace(LOG, timestamps=np.zeros(300)), by="time")
    assert len(set(test.pairs[:, 0])) > 5


@pytest.mark.parametrize(
    ("by", "validation", "sizes"),
    [
        ("random", True, [60, 20, 20]),
        ("random", 0.1, [70, 10, 20]),
        ("time", True, [60, 20, 20]),
        ("time", 0.05, [75, 5, 20]),
        ("last", True, [80, 10, 10]),
    ],
)
def test_validation_comes_out_of_train(by, validation, sizes):
    parts = split(replace(LOG, ratings=LOG.timestamps / 2), by=by, validation=validation)
    assert [len(distinct(part)) for part in parts] == sizes
    assert set.union(*map(distinct, parts)) == distinct(LOG)
    assert distinct(parts[2]) == distinct(split(LOG, by=by)[1])
    for part in parts:
        np.testing.assert_array_equal(part.ratings, part.timestamps / 2)


def test_validation_by_time_lies_between_train_and_test():
    parts = split(LOG, by="time", validation=0.1)
    assert [part.timestamps[0] for part in parts] == [0, 70, 80]


def test_last_holds_out_the_latest_new_item_of_each_user_who_has_another():
    # User 0 returns to item 1 at the end, user 1 has two items, and user 2 has one.
    events = [(0, 3, 30), (1, 5, 2), (0, 1, 10), (2, 7, 50), (0, 2, 20), (1, 4, 1), (0, 1, 40)]
    log = Interactions(np.array(events)[:, :2], IDS, IDS, np.array(events)[:, 2])
    train, validation, test = split(log, by="last", validation=True)
    assert test.pairs.tolist() == [[0, 3], [1, 5]]
    assert validation.pairs.tolist() == [[0, 2]]
    assert train.pairs.tolist() == [[0, 1], [2, 7], [1, 4]]
    with pytest.raises(ValueError, match="at least 2 distinct items"):
        split(train, by="last")


@pytest.mark.parametrize(
    ("by", "held_out"),
    [("random", [(3, 7), (4, 0), (6, 3), (6, 4)]), ("time", [(9, 0), (9, 5), (9, 6), (9, 8)])],
)
def test_a_seed_holds_out_what_it_did_in_release_0_1(by, held_out):
    log = replace(LOG, timestamps=LOG.timestamps // 30)
    assert sorted(distinct(split(log, test_fraction=0.04, by=by, seed=5)[1])) == held_out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_fraction": 20}, "`test_fraction` must be .* got 20"),
        ({"test_fraction": float("nan")}, "`test_fraction` must be"),
        ({"test_fraction": "0.2"}, "`test_fraction` must be"),
        ({"test_fraction": 0.001}, "test side empty"),
        ({"test_fraction": 0.999}, "train side empty"),
        ({"by": "user"}, "`by` must be .* got 'user'"),
        ({"by": "time"}, "needs timestamps"),
        ({"unit": "rows"}, "`unit` must be .* got 'rows'"),
        ({"by": "last", "count": 0}, "`count` must be"),
        ({"by": "last", "count": 9, "validation": True}, "at least 11 distinct items"),
        ({"count": 2}, "count=2 needs by='last'"),
        ({"at": 5}, "at=5 needs by='time'"),
        ({"by": "time", "at": 5, "test_fraction": 0.1}, "both set the cut"),
        ({"by": "item", "test_fraction": 0.01}, "of 10 items leaves the test side empty"),
        ({"by": "last", "test_fraction": 0.1}, "takes no fraction"),
        ({"by": "last", "validation": 0.1}, "takes no fraction"),
        ({"validation": 1}, "`validation` must be .* got 1"),
        ({"validation": 0.001}, "validation side empty"),
        ({"validation": 0.8}, "train side empty"),
        ({"seed": -1}, "`seed` must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        split(replace(LOG, timestamps=None), **options)


def test_bare_pairs_are_refused():
    with pytest.raises(TypeError, match="got ndarray"):
        split(LOG.pairs)


def test_ratings_that_belong_to_other_rows_are_refused():
    with pytest.raises(ValueError, match="100 pairs and 300 ratings"):
        split(replace(LOG, ratings=np.ones(300), pairs=LOG.pairs[:100], timestamps=None))


def test_a_repeat_can_be_the_last_row(read):
    log = read("user,item,time\nann,milk,1\nann,tea,2\nann,milk,3\nann,milk,4\n")
    for unit, item, time in [("row", "milk", 4), ("pair", "tea", 2)]:
        _, test = split(log, by="last", unit=unit)
        assert (log.item_ids[test.pairs[:, 1]].tolist(), test.timestamps[0]) == ([item], time)


@pytest.mark.parametrize("times", [None, np.zeros(9, int), np.zeros(9)])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_order_of_the_log_decides_among_rows_with_one_time_or_none(times, seed):
    pairs = np.array([[0, 0, 0, 0, 0, 0, 1, 2, 2], [4, 1, 1, 3, 0, 2, 3, 2, 4]]).T
    log = Interactions(pairs, IDS[:3], IDS[:5], times)
    parts = split(log, by="last", unit="row", count=2, validation=True, seed=seed)
    assert [part.pairs.tolist() for part in parts] == [
        [[0, 4], [0, 1], [1, 3], [2, 2]],
        [[0, 1], [0, 3]],
        [[0, 0], [0, 2], [2, 4]],
    ]
    assert len(split(log, by="last", unit="row", count=10**30)[0].pairs) == 3


def test_pairs_without_times_go_by_their_first_row():
    log = Interactions(np.array([[0, 7], [0, 3], [0, 5], [0, 1], [0, 7]]), IDS, IDS)
    assert split(log, by="last", count=2)[1].pairs.tolist() == [[0, 5], [0, 1]]


def test_rows_are_split_at_random_or_by_time():
    train, test = split(LOG, unit="row", test_fraction=0.1)
    assert sorted([*train.timestamps, *test.timestamps]) == list(range(300))
    assert (
        len(test.pairs) == 30 and test.timestamps.min() < 100 and distinct(test) & distinct(train)
    )
    log = replace(LOG, pairs=LOG.pairs[::-1], timestamps=-(LOG.timestamps // 100))
    assert split(log, unit="row", by="time")[1].pairs.tolist() == log.pairs[:60].tolist()


@pytest.mark.parametrize(
    "at",
    [
        3 * 86400,
        "1970-01-04",
        "1970-01-04T00:00:00Z",
        "1970-01-04 09:00+09:00",
        date(1970, 1, 4),
        datetime(1970, 1, 4),
        np.datetime64("1970-01-04", "ns"),
        pd.Timestamp("1970-01-04 09:00", tz="Asia/Tokyo"),
    ],
)
def test_at_holds_out_all_from_that_time_on(at):
    log = replace(LOG, timestamps=LOG.timestamps * 3600)
    for unit, hours in [("pair", np.r_[72:100, 172:200, 272:300]), ("row", np.r_[72:300])]:
        _, test = split(log, by="time", at=at, unit=unit)
        np.testing.assert_array_equal(test.timestamps, hours * 3600)


def test_validation_ends_where_at_cuts():
    for validation, start in [(True, 200), (0.1, 220)]:
        parts = split(LOG, by="time", at=250, unit="row", validation=validation)
        assert [part.timestamps[0] for part in parts] == [0, start, 250]


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ("01/02/2024", "at must be a number or a date .* got '01/02/2024'"),
        (float("nan"), "at must be"),
        ("2024-01-02", "test side empty: the times run from 0 to 299.* another unit"),
        (0, "train side empty"),
    ],
)
def test_bad_cuts(at, message):
    with pytest.raises(ValueError, match=message):
        split(LOG, by="time", unit="row", at=at)


def test_whole_items_are_held_out():
    # Every other item of the vocabulary has no row, and so is not among those to choose from.
    log = replace(LOG, pairs=LOG.pairs * [1, 2], item_ids=np.arange(20))
    parts = split(log, by="item", test_fraction=0.3, validation=0.1)
    assert [len(set(part.pairs[:, 1])) for part in parts] == [6, 1, 3]
    assert [len(part.pairs) for part in parts] == [180, 30, 90]
    assert distinct(parts[2]) == distinct(split(log, by="item", test_fraction=0.3)[1])
    assert distinct(parts[2]) != distinct(split(log, by="item", test_fraction=0.3, seed=1)[1])
