import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evaluation import reference
from tests.evaluation.problems import problems, some_eligible, tilings, with_ineligible_excluded
from tfrs_logq.evaluation import top_k


@settings(max_examples=100)
@given(problems(), tilings, st.integers(1, 4) | st.integers(1, 50), st.integers(0, 99))
def test_matches_reference(problem, tiling, k, seed):
    queries, candidates, _, exclude = problem
    eligible = some_eligible(seed, len(candidates))
    with tiling:
        scores, indices = top_k(queries, candidates, k, exclude, eligible=eligible)
    assert (scores.dtype, indices.dtype) == (queries.dtype, np.int64)
    barred = with_ineligible_excluded(problem, eligible)[-1]
    for row, query in enumerate(queries):
        best = reference.best_first(query, candidates, barred[barred[:, 0] == row, 1])
        assert indices[row].tolist() == [*best, *[-1] * k][:k]
        assert scores[row].tolist() == [*best.values(), *[-np.inf] * k][:k]


@pytest.mark.parametrize("k", [5, 40, 500])
def test_matches_brute_force(k):
    from tensorflow_recommenders.layers.factorized_top_k import BruteForce

    random = np.random.default_rng(0)
    queries, candidates = (random.integers(-9, 10, (n, 8)).astype(np.float32) for n in (9, 3001))
    expected = BruteForce(k=k).index(candidates)(queries)
    np.testing.assert_array_equal(top_k(queries, candidates, k), expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("queries", [1.0], "shape (1,)"),
        ("candidates", [[1.0, 2.0]], "shapes (1, 1) and (1, 2)"),
        ("k", 0, "received 0"),
        ("k", (5,), "received (5,)"),
        ("exclude", [[1, 0]], "query rows from 0 to 0"),
        ("exclude", [[0, -1]], "received [0, -1]"),
        ("eligible", [2], "received 2"),
    ],
)
def test_bad_input(name, value, message):
    with pytest.raises(ValueError, match=f"`{name}`.*{re.escape(message)}"):
        top_k(**{"queries": [[1]], "candidates": [[1], [2]], "k": 1, name: value})
