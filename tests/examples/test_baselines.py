"""EASE against its paper's formula, and the search that tunes it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfrs_logq import evaluation

pytestmark = [pytest.mark.usefixtures("scripts")]


@pytest.mark.parametrize(("num_users", "num_items"), [(90, 60), (50, 120)])
def test_ease_ranks_and_scores_as_its_formula(num_users, num_items, monkeypatch):
    from tuning import baselines

    monkeypatch.setattr(baselines, "USERS_AT_ONCE", 16)
    luck = np.random.default_rng(0).random((num_users, num_items))
    seen, train, relevant = 1.0 * (luck < 0.3), np.argwhere(luck < 0.3), np.argwhere(luck > 0.98)
    relevant = relevant[relevant[:, 0] >= 40]  # Whole blocks of users have nothing to find.
    inverse = np.linalg.inv(seen.T @ seen + 5 * np.eye(num_items))
    weights = -inverse / inverse.diagonal()
    np.fill_diagonal(weights, 0)

    repeated = np.concatenate([train, train[:9]])
    ease = baselines.Ease.fit(baselines.as_matrix(repeated, num_users, num_items), 5)
    scores, items = ease.top(train)
    expected = np.where(seen, -np.inf, seen @ weights)
    assert_allclose(scores, -np.sort(-expected)[:, :20], atol=1e-4)
    assert_allclose(np.take_along_axis(expected, items, 1), scores, atol=1e-4)
    found = ease.per_user(relevant, train)
    for key, values in evaluation.per_query(seen, weights.T, relevant, train).items():
        assert_allclose(found[key], values, err_msg=key)


def test_ease_takes_part_while_its_matrix_is_small():
    from tuning import baselines

    assert [one.name for one in baselines.affordable(10_000)] == ["EASE"]
    assert baselines.affordable(10_001) == []


def test_a_climb_follows_a_slanted_slope_and_scores_no_point_twice():
    from tuning.climbing import Axis, climb

    tried = []

    def score(point):
        tried.append(point)
        return -((point[0] - point[1] / 2) ** 2) - (point[1] - 2) ** 2

    assert climb(score, [Axis("x", range(9), 0), Axis("y", range(9), 8)]) == ((1, 2), 0)
    assert len(set(tried)) == len(tried)
