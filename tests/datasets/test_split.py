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
    ("options", "message"),
    [
        ({"test_fraction": 20}, "test_fraction must be .* got 20"),
        ({"test_fraction": float("nan")}, "test_fraction must be"),
        ({"test_fraction": "0.2"}, "test_fraction must be"),
        ({"test_fraction": 0.001}, "test side empty"),
        ({"test_fraction": 0.999}, "train side empty"),
        ({"by": "user"}, "by must be .* got 'user'"),
        ({"by": "time"}, "needs timestamps"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        split(replace(LOG, timestamps=None), **options)


def test_bare_pairs_are_refused():
    with pytest.raises(TypeError, match="got ndarray"):
        split(LOG.pairs)
