"""The counts, the signals and the choice of weights, against plain loops."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tfrs_logq import counting, datasets
from tfrs_logq.counting import History, Weights, _counts


def log_of(rows, **options):
    return datasets.load(pd.DataFrame(rows, columns=["user", "item", "time"]), **options)


def dense(counts):
    table = np.zeros((len(counts.users),) * 2)
    np.add.at(table, (np.arange(len(table))[:, None], counts.followers), counts.strengths)
    return table


def expected_strengths(rows, num_items):
    rows, pairs = pd.DataFrame(sorted(set(rows))), np.zeros((num_items, num_items))
    for _, own in rows.groupby(0):
        baskets = [basket[1].tolist() for _, basket in own.groupby(2)]
        for (i, first), (j, second) in itertools.product(enumerate(baskets), repeat=2):
            if 0 <= j - i <= 10:
                closeness = 2 if i == j else (j - i) ** -0.5
                pairs[np.ix_(first, second)] += closeness / np.sqrt(len(first) * len(second))
    lines = np.bincount(rows[1])
    lifts = np.log((1 + pairs) / (1 + np.outer(pairs.sum(1), lines / lines.sum()))).clip(0)
    sizes = (lines + 1) / (lines.mean() + 1)
    return lifts * np.outer(sizes, sizes) ** -0.25 * (1 - np.eye(num_items))


@pytest.mark.parametrize(("at_once", "kept"), [(2**22, 64), (300, 3)])
def test_the_strongest_followers_are_kept(at_once, kept, monkeypatch):
    monkeypatch.setattr(_counts, "_PAIRS_AT_ONCE", at_once)
    monkeypatch.setattr(_counts, "NUM_FOLLOWERS", kept)
    rows = list(map(tuple, np.random.default_rng(0).integers([8, 20, 25], size=(300, 3))))
    expected = expected_strengths(rows, 20)
    expected[expected < np.sort(expected)[:, -min(kept, 20), None]] = 0
    assert_allclose(dense(counting.count(datasets.baskets(log_of(rows)))), expected, atol=1e-6)


def test_recent_counts_fade_with_the_lines_that_came_later():
    rows = [(user, 0, user) for user in range(47)] + [(47, 1, 47), (48, 1, 48), (49, 2, 10**12)]
    counts = counting.count(datasets.baskets(log_of(rows)))
    assert counts.users.tolist() == [47, 2, 1]
    # Each of the 50 lines is one half-life, however far off the last date is.
    assert_allclose(counts.recent, [1 / 4, 1 / 4 + 1 / 2, 1], 1e-6)
    untimed = counting.count(datasets.baskets(log_of(rows, time_column="")))
    assert not counting.bias(untimed, Weights(trend=1)).any()


def test_a_bot_that_polls_last_makes_no_best_seller():
    rows = [(user, user % 5, user) for user in range(20_000)]
    rows += [(-1, 5 + time % 3, time) for time in range(20_000, 30_000)]
    counts = counting.count(datasets.baskets(log_of(rows)))
    assert (
        counts.users[5:].tolist() == [1] * 3
        and counts.recent[:5].min() > 10 > 1 >= counts.recent[5]
    )


def test_a_huge_basket_makes_no_more_pairs_than_a_large_one():
    rows = [("a", item, time) for item in range(5000) for time in (0, 1)]
    pairs = _counts._pairs(datasets.baskets(log_of(rows)))
    assert sum(len(others) for others, _ in pairs) == _counts.MOST_LINES**2


def test_the_signals_by_hand():
    followers, strengths = np.array([[1, 2], [2, 0], [0, 0]]), np.float32([[1, 2], [4, 0], [0, 0]])
    counts = counting.Counts(np.float32([5, 1, 0]), np.float32([1, 2, 0]), followers, strengths)
    history = History(np.array([0, 0, 1]), np.array([1, 0, 0]))

    def scores(**weights):
        added = np.bincount(*counting.additions(counts, Weights(**weights), history), minlength=3)
        return added + counting.bias(counts, Weights(**weights))

    assert_allclose(scores(popular=1), np.log([8, 4, 3]), 1e-6)
    assert_allclose(scores(trend=1), np.log([5 / 8, 7 / 4, 1]), atol=1e-6)
    assert_allclose(scores(follows=1), [0, 0.24 + 0.2, 0.48 + 0.4 + 0.8], 1e-6)
    assert_allclose(scores(seen=-2), [-2, -2, 0])
    assert_allclose(scores(own=1), np.log([3, 2, 1]), 1e-6)
    assert_allclose(scores(own_recent=1), np.log([1 + 3 * 1.8, 4, 1]), 1e-6)


def hit_rate(target_of, num_users, exclude_seen):
    """Item i + 1 follows item i, and the cosines are noise."""
    random, size = np.random.default_rng(0), 200
    rows = [(user, (user + step) % size, step) for user in range(size) for step in range(2)]
    counts = counting.count(datasets.baskets(log_of(rows)))
    cases = []
    for first, last in random.integers(size, size=(num_users, 2)):
        cosines, history = random.uniform(-1, 1, size), History(np.r_[first, last], np.r_[1, 0])
        cases.append((cosines, history, np.array([target_of(cosines, first, last) % size])))
    weights, hits = counting.choose_weights(counts, cases, exclude_seen=exclude_seen), []
    for cosines, history, target in cases:
        scores = weights.tower * cosines + counting.bias(counts, weights)
        np.add.at(scores, *counting.additions(counts, weights, history))
        hits.append(scores.argmax() == target[0])
    assert weights.tower == 1
    return np.mean(hits), weights


@pytest.mark.parametrize(
    ("target_of", "exclude_seen"),
    [
        (lambda cosines, first, last: cosines.argmax(), True),
        (lambda cosines, first, last: last + 1, True),
        (lambda cosines, first, last: last, False),
        (lambda cosines, first, last: last + 1, False),
    ],
    ids=["tower", "follows", "own", "follows, never a repeat"],
)
def test_the_weights_find_the_signal_that_tells(target_of, exclude_seen):
    assert hit_rate(target_of, 500, exclude_seen)[0] > 0.9


def test_with_no_evidence_the_weights_are_the_safe_ones():
    counts = counting.count(datasets.baskets(log_of([("a", 0, 0), ("a", 1, 1)])))
    assert counting.choose_weights(counts, [], exclude_seen=False) == counting.SAFE_WEIGHTS
