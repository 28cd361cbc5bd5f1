import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evaluation import reference
from tests.evaluation.problems import (
    problems,
    some_eligible,
    tilings,
    with_ineligible_excluded,
)
from tfrs_logq.evaluation import top_k


@pytest.mark.filterwarnings("ignore:.*index -1")
@settings(max_examples=100)
@given(problems(), tilings, st.integers(1, 4) | st.integers(1, 50), st.integers(0, 99))
def test_matches_reference(problem, tiling, k, seed):
    queries, candidates, _, exclude = problem
    eligible = some_eligible(seed, len(candidates))
    bias = np.random.default_rng(seed).integers(-2, 3, len(candidates)) * (seed % 2)
    with tiling:
        scores, indices = top_k(
            queries, candidates, k, exclude, eligible=eligible, bias=bias if seed % 2 else None
        )
    assert (scores.dtype, indices.dtype) == (queries.dtype, np.int64)
    barred = with_ineligible_excluded(problem, eligible)[-1]
    for row, query in enumerate(queries):
        own = barred[barred[:, 0] == row, 1]
        best = reference.best_first([*query, 1], np.c_[candidates, bias], own)
        assert indices[row].tolist() == [*best, *[-1] * k][:k]
        assert scores[row].tolist() == [*best.values(), *[-np.inf] * k][:k]


@pytest.mark.keras2
@pytest.mark.parametrize("k", [1, 5, 40, 500])
@pytest.mark.parametrize("count", [1, 9, 20])
def test_matches_brute_force(count, k):
    from tensorflow_recommenders.layers.factorized_top_k import BruteForce

    random = np.random.default_rng(0)
    queries, candidates = (
        random.integers(-9, 10, (n, 8)).astype(np.float32) for n in (count, 3001)
    )
    expected = BruteForce(k=k).index(candidates)(queries)
    np.testing.assert_array_equal(top_k(queries, candidates, k), expected)


@pytest.mark.parametrize("copies", [0, 3, 30])
def test_a_few_queries_on_a_large_catalogue(copies):
    random = np.random.default_rng(0)
    queries, candidates = (random.standard_normal((n, 37), np.float32) for n in (3, 9003))
    bias, eligible = random.standard_normal(9003, np.float32), random.random(9003) < 0.9
    # The last rows, which BLAS sums in another order, are among the copies.
    same = np.arange(9002, 0, -299)[:copies]
    candidates[same], bias[same], eligible[same] = 3 * queries[0], 0, True
    scores = (queries[:, None].astype(float) * candidates).sum(2) + bias
    scores[:, ~eligible] = -np.inf
    exclude = np.array([[1, scores[1].argmax()], [2, 5]])
    scores[tuple(exclude.T)] = -np.inf
    got, rows = top_k(queries, candidates, 5, exclude, eligible=eligible, bias=bias)
    np.testing.assert_array_equal(rows, np.argsort(-scores, kind="stable")[:, :5])
    np.testing.assert_allclose(got, np.take_along_axis(scores, rows, 1), 1e-5)


def test_threads_search_one_read_only_file(tmp_path):
    random = np.random.default_rng(0)
    queries, candidates = (random.integers(-3, 4, (n, 6)).astype(np.float32) for n in (32, 9000))
    bias, eligible = random.integers(3, size=9000).astype(np.float32), random.random(9000) < 0.8
    np.save(tmp_path / "items.npy", candidates)
    mapped = np.load(tmp_path / "items.npy", mmap_mode="r")
    ranked = np.argsort(-np.where(eligible, queries @ candidates.T + bias, -np.inf), kind="stable")

    def after_the_best_two(row):
        excluded = np.c_[[0, 0], ranked[row, :2]]
        return top_k(queries[[row]], mapped, 10, excluded, eligible=eligible, bias=bias)[1][0]

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(after_the_best_two, range(32))), ranked[:, 2:12])


@pytest.mark.filterwarnings("error")
def test_short_lists_warn_once():
    arguments = np.ones((3, 1)), [[2.0], [1.0]]
    top_k(*arguments, k=2)
    with pytest.warns(UserWarning, match="2 of 3 queries.*index -1.*last row") as caught:
        assert top_k(*arguments, 2, [[0, 0], [2, 1]])[1].tolist() == [[1, -1], [0, 1], [0, -1]]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("queries", [1.0], "shape (1,)"),
        ("candidates", [[1.0, 2.0]], "shapes (1, 1) and (1, 2)"),
        ("k", 0, "got 0"),
        ("k", 10**9, "100,000,000 empty slots over all queries, got 1000000000"),
        ("k", (5,), "got (5,)"),
        ("exclude", [[1, 0]], "query rows from 0 to 0"),
        ("exclude", [[0, -1]], "got [0, -1]"),
        ("eligible", [2], "got 2"),
    ],
)
def test_bad_input(name, value, message):
    with pytest.raises(ValueError, match=f"`{name}`.*{re.escape(message)}"):
        top_k(**{"queries": [[1]], "candidates": [[1], [2]], "k": 1, name: value})
