"""The popularity dial."""

import re

import numpy as np
import pytest

from tests.evaluation import reference
from tfrs_logq._search.dial import popularity_bias
from tfrs_logq.evaluation import popularity_curve, top_k


def test_worked_case():
    bias = popularity_bias([4, 3, 2, 1], popularity=-1, temperature=0.5)
    scores, rows = top_k([[1, 0]], [[1, 0], [0.5, 0.5], [0, 1], [-1, 0]], 2, bias=bias)
    assert rows.tolist() == [[0, 1]]
    np.testing.assert_allclose(scores, [[1.56197, 1.14549]], atol=1e-5)


def test_curve_matches_reference_and_warns_once():
    random = np.random.default_rng(0)
    queries, candidates = random.standard_normal((20, 4)), random.standard_normal((30, 4))
    relevant, exclude = random.integers(0, [20, 30], (2, 90, 2))
    counts, weights = np.arange(30) ** 2, [-1, 0, 2.5]
    with pytest.warns(UserWarning, match="are also in `exclude`") as caught:
        curve = popularity_curve(
            queries, candidates, relevant, counts, exclude, 5, temperature=0.7, weights=weights
        )
    assert [warning.filename for warning in caught] == [__file__]
    assert curve.pop("popularity").tolist() == weights
    items = np.c_[candidates, np.log(counts / counts.sum() / 2 + 1 / 60)]
    for point, weight in enumerate(weights):
        users = np.c_[queries, np.full(20, 0.7 * weight)]
        expected = reference.metrics(users, items, relevant, exclude, 5)
        assert {key: values[point] for key, values in curve.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("counts", [1], "shape (1,)"),
        ("counts", [1, -1], "got -1"),
        ("counts", [0, 0], "above 0"),
        ("temperature", 0, "got 0"),
        ("weights", 0.5, "got 0.5"),
        ("weights", [], "got []"),
        ("weights", [np.nan], "got [nan]"),
        ("k", 0, "got 0"),
    ],
)
def test_bad_input(name, value, message):
    with pytest.raises(ValueError, match=f"`{name}`.*{re.escape(message)}"):
        popularity_curve(
            [[1]], [[1], [2]], [[0, 0]], **{"counts": [1, 2], "temperature": 1, name: value}
        )


def test_the_temperature_is_required():
    with pytest.raises(TypeError, match="temperature"):
        popularity_curve([[1]], [[1], [2]], [[0, 0]], [1, 2])


def test_popularity_must_be_a_number():
    with pytest.raises(ValueError, match="`popularity` must be a finite number, got nan"):
        popularity_bias([1], np.nan, 1)
