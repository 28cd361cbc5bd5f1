"""Identical candidates tie, however the matrix product rounds. Values here are not integers."""

import numpy as np
import pytest

from tests.evaluation.problems import tiling
from tfrs_logq._search import exact
from tfrs_logq.evaluation import evaluate, evaluate_by_popularity, top_k


@pytest.mark.parametrize(
    ("num_queries", "num_candidates", "width", "dtype"),
    [
        (200, 65_539, 16, np.float32),
        (13, 65_539, 64, np.float64),
        (1, 131_075, 17, np.float32),
        (7, 1_027, 700, np.float32),
        (17, 1_027, 700, np.float64),
    ],
)
def test_identical_candidates_earn_nothing(num_queries, num_candidates, width, dtype):
    random = np.random.default_rng(0)
    queries = random.standard_normal((num_queries, width), dtype)
    candidates = np.tile(random.standard_normal(width, dtype), (num_candidates, 1))
    relevant = [[row, item] for row in range(num_queries) for item in (0, num_candidates - 1)]
    result = evaluate(queries, candidates, relevant, metrics=["recall", "coverage"])
    assert result == {"recall@20": 0, "coverage@20": 20 / num_candidates}


@pytest.fixture
def uneven_rounding(monkeypatch):
    """Stands in for a processor whose product rounds each column in its own way."""
    random, products = np.random.default_rng(0), exact.products

    def noisy(x):
        return x * random.uniform(1, 1 + 4 * np.finfo(x.dtype).eps, x.shape)

    monkeypatch.setattr(exact, "products", lambda *given: map(noisy, products(*given)))


@pytest.mark.usefixtures("uneven_rounding")
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("few_queries", "at_once"), [(0, 3), (0, 1000), (16, 1000)])
def test_copies_tie_among_other_candidates(few_queries, at_once, order):
    random = np.random.default_rng(0)
    queries, vectors = random.standard_normal((5, 6)), random.standard_normal((40, 6))
    vector_of = random.integers(40, size=90)
    candidates = np.array(vectors[vector_of], order=order)
    candidates[:, 1] = random.choice([0.0, -0.0], 90)
    vectors[:, 1] = 0
    expected = np.argsort(-(queries @ vectors.T)[:, vector_of], kind="stable")
    best = expected[0, 0]
    with tiling(few_queries, at_once):
        for k in 1, 2, 3, 7, 90:
            np.testing.assert_array_equal(top_k(queries, candidates, k)[1], expected[:, :k])
        mrr = evaluate(queries, candidates, [[0, best]])["mrr@20"]
        buckets = evaluate_by_popularity(queries, candidates, [[0, best]], vector_of, k=1)
    assert mrr == 1 / np.sum(vector_of == vector_of[best]) < 1
    assert np.nansum(buckets["recall"]) == 0
