import numpy as np
import pytest
from scipy import stats

from tfrs_logq.evaluation import compare, evaluate, per_query


@pytest.fixture(scope="module")
def population():
    """Two models' results on 20,000 queries, of which the first 1,000 have nothing relevant."""
    random = np.random.default_rng(0)
    tastes, items = random.standard_normal((20_000, 8)), random.standard_normal((200, 8))
    liked = np.argmax(tastes @ items.T + 2 * random.gumbel(size=(20_000, 200)), axis=1)
    relevant = np.column_stack([np.arange(20_000), liked])[1000:]
    return [
        per_query(tastes + random.normal(0, noise, tastes.shape), items, relevant, ks=[10])
        for noise in (0.5, 0.7)
    ]


def test_matches_the_paired_t_test(population):
    a, b = population
    result = compare(a, b, confidence=0.9)
    assert list(result) == list(a)
    x, y = a["ndcg@10"][1000:], b["ndcg@10"][1000:]
    mean, margin = (x - y).mean(), stats.t.ppf(0.95, len(x) - 1) * stats.sem(x - y)
    expected = mean, mean - margin, mean + margin
    assert result["ndcg@10"] == pytest.approx(expected)
    assert result["ndcg@10"].low > 0


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_intervals_cover_the_true_difference(population, confidence):
    a, b = population
    samples = np.random.default_rng(0).integers(20_000, size=(1000, 300))
    for key in ("recall@10", "ndcg@10"):
        truth = np.nanmean(a[key] - b[key])
        trials = ({str(i): x[key][rows] for i, rows in enumerate(samples)} for x in population)
        intervals = compare(*trials, confidence=confidence).values()
        covered = np.mean([low <= truth <= high for _, low, high in intervals])
        standard_error = np.sqrt(confidence * (1 - confidence) / len(samples))
        assert covered == pytest.approx(confidence, abs=3 * standard_error)


@pytest.mark.filterwarnings("error")
def test_a_model_equals_itself(population):
    assert compare(population[0], population[0])["ndcg@10"] == (0, 0, 0)


@pytest.mark.filterwarnings("error")
def test_equal_differences_give_a_point():
    assert compare({"mrr@1": [1, 1, 1]}, {"mrr@1": [0, 0, 0]})["mrr@1"] == (1, 1, 1)


def test_coverage_has_no_interval():
    models = [[1], [-1]], [[1], [1]]
    a, b = (per_query(queries, [[1], [2]], [[0, 0], [1, 0]], ks=[1]) for queries in models)
    np.testing.assert_equal(tuple(compare(a, b)["coverage@1"]), (0.5, np.nan, np.nan))


@pytest.mark.parametrize(
    ("b", "message"),
    [
        ({"map@1": [0, 1, 1]}, r"same metrics, got \['mrr@1'\] and \['map@1'\]"),
        ({"mrr@1": [0, 1]}, "got 3 and 2 queries"),
        ({"mrr@1": [0, np.nan, 1]}, "query 1 is NaN in only one"),
        ({"mrr@1": [0, np.inf, 1]}, "infinite"),
        ({"mrr@1": ["a", "b", "c"]}, "real numbers"),
    ],
)
def test_results_that_do_not_match(b, message):
    with pytest.raises(ValueError, match=message):
        compare({"mrr@1": [1, 0, 1]}, b)


def test_bad_input():
    problem = [[1]], [[1]], [[0, 0]]
    with pytest.raises(ValueError, match=r"`a` must be a result of `per_query`.*shape \(\)"):
        compare(evaluate(*problem), evaluate(*problem))
    with pytest.raises(ValueError, match=r"at least 2 queries.*got 1"):
        compare(per_query(*problem), per_query(*problem))
    with pytest.raises(TypeError, match=r"`b`.*got list"):
        compare(per_query(*problem), [1.0])
    with pytest.raises(ValueError, match=r"`confidence`.*got 95"):
        compare(per_query(*problem), per_query(*problem), confidence=95)
