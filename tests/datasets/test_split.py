from dataclasses import replace

import numpy as np
import pytest

from tfrs_logq.datasets import Interactions, split

IDS = np.array(list("abcdefghij"), dtype=object)
# All 100 pairs, three times over; an event's time is its position.
LOG = Interactions(np.tile(np.argwhere(np.ones((10, 10))), (3, 1)), IDS, IDS, np.arange(300), IDS)


def distinct(log):
    return set(map(tuple, log.pairs.tolist()))


@pytest.mark.parametrize("by", ["random", "time"])
def test_sides_partition_the_log_and_share_no_pair(by):
    train, test = split(LOG, test_fraction=0.3, by=by)
    assert (len(distinct(train)), len(distinct(test))) == (70, 30)
    assert not distinct(train) & distinct(test)
    assert sorted([*train.timestamps, *test.timestamps]) == list(range(300))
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
    assert (train.timestamps.tolist(), test.pairs.tolist()) == ([9, 2, 1], [[2, 2]])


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
    assert sorted(np.concatenate([part.timestamps for part in parts])) == list(range(300))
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
    assert train.pairs.tolist() == [[0, 1], [2, 7], [1, 4], [0, 1]]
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
        ({"test_fraction": 20}, "test_fraction must be .* got 20"),
        ({"test_fraction": float("nan")}, "test_fraction must be"),
        ({"test_fraction": "0.2"}, "test_fraction must be"),
        ({"test_fraction": 0.001}, "test side empty"),
        ({"test_fraction": 0.999}, "train side empty"),
        ({"by": "user"}, "by must be .* got 'user'"),
        ({"by": "time"}, "needs timestamps"),
        ({"by": "last"}, "by='last' needs timestamps"),
        ({"by": "last", "test_fraction": 0.1}, "takes no fraction"),
        ({"by": "last", "validation": 0.1}, "takes no fraction"),
        ({"validation": 1}, "validation must be .* got 1"),
        ({"validation": 0.001}, "validation side empty"),
        ({"validation": 0.8}, "train side empty"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        split(replace(LOG, timestamps=None), **options)


def test_bare_pairs_are_refused():
    with pytest.raises(TypeError, match="got ndarray"):
        split(LOG.pairs)


def test_a_log_whose_pairs_were_replaced_loses_its_ratings():
    fewer = replace(LOG, ratings=np.ones(300), pairs=LOG.pairs[:100], timestamps=None)
    train, test = split(fewer)
    assert (len(train.pairs), len(test.pairs), train.ratings) == (80, 20, None)
