"""Rows with equal times, in logs that are sorted by item and in logs that are not."""

import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import Interactions, histories, load, sequences, split
from tfrs_logq.datasets._order import sort_by


def baskets(num_users, order=np.sort):
    """Each user has 8 items, all with one time."""
    random = np.random.default_rng(0)
    items = np.concatenate([order(random.permutation(200)[:8]) for _ in range(num_users)])
    return pd.DataFrame({"user": np.arange(len(items)) // 8, "item": items, "time": 5})


SORTED = {
    "as integers": lambda: load(baskets(40)),
    "as text": lambda: load(baskets(40).astype(str).sort_values("item")),
    "by hand": lambda: Interactions(
        baskets(40).to_numpy()[:, :2], np.arange(40), np.arange(200), np.zeros(320)
    ),
}


@pytest.mark.parametrize("name", SORTED)
def test_ties_that_ascend_by_item_are_shuffled_alike_everywhere(name):
    log = SORTED[name]()
    pairs, whole = log.pairs.copy(), histories(log)
    in_the_file = np.array([pairs[pairs[:, 0] == user, 1] for user in range(40)])
    assert np.sort(whole).tolist() == np.sort(in_the_file).tolist()
    assert 0.4 < (np.diff(whole) > 0).mean() < 0.6
    assert sequences(log, 7)[1].tolist() == whole[:, 1:].tolist()
    for seed in 0, 1:
        train, test = split(log, by="last", unit="row", count=2, seed=seed)
        assert histories(train).tolist() == whole[:, :6].tolist()
        assert histories(test).tolist() == whole[:, 6:].tolist()
    np.testing.assert_array_equal(log.pairs, pairs)


def test_a_part_with_too_few_ties_to_tell_is_shuffled_like_its_log():
    log = load(baskets(40))
    whole, part = histories(log), histories(split(log, test_fraction=0.1)[1])
    assert 1 <= (part[:, 1] < log.num_items).sum() < 20
    for line, kept in zip(whole.tolist(), part.tolist(), strict=True):
        assert [item for item in line if item in kept] == [item for item in kept if item in line]


@pytest.mark.parametrize(
    "frame", [baskets(40, order=np.asarray), baskets(19), baskets(40).drop(columns="time")]
)
def test_other_logs_keep_their_order(frame):
    log = load(frame)
    assert histories(log).ravel().tolist() == log.pairs[:, 1].tolist()


def test_the_ties_of_ml_small_do_not_give_the_next_movie_away():
    log = load("ml-small")
    order = np.lexsort((log.timestamps, log.pairs[:, 0]))
    is_tie = (np.diff(log.timestamps[order]) == 0) & (np.diff(log.pairs[order, 0]) == 0)
    assert (np.diff(log.pairs[order, 1])[is_tie] > 0).all()
    whole = histories(log)
    assert (np.diff(whole[whole < log.num_items])[is_tie] > 0).mean() == pytest.approx(
        0.5, abs=0.02
    )


@pytest.mark.parametrize("scale", [1, -(2**53), 2**54, 2**61, 0.5])
def test_the_sort_is_lexsort(scale):
    keys = list((np.random.default_rng(0).integers(4, size=(2, 200)) - 1) * scale)
    np.testing.assert_array_equal(sort_by(keys), np.lexsort(keys))
