"""`per_query`, and the choice of metrics, grades and eligible candidates."""

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from tests.evaluation import reference
from tests.evaluation.problems import (
    problems,
    some_eligible,
    tilings,
    with_ineligible_excluded,
)
from tfrs_logq.evaluation import evaluate, evaluate_by_popularity, per_query, top_k

FALLING = [[4.0], [3.0], [2.0], [1.0]]
EVERY_METRIC = ["precision", "map", "ndcg", "recall", "hit_rate", "mrr", "coverage"]


def test_precision_and_map_by_hand():
    # The hits are at ranks 1, 3 and 4.
    relevant = [[0, 0], [0, 2], [0, 3]]
    result = evaluate([[1]], FALLING, relevant, ks=[2, 8], metrics=["precision", "map"])
    assert list(result) == ["precision@2", "map@2", "precision@8", "map@8"]
    assert list(result.values()) == pytest.approx([1 / 2, 1 / 2, 3 / 8, (1 + 2 / 3 + 3 / 4) / 3])


def test_tied_grades_rank_lowest_first():
    result = evaluate([[0]], FALLING[:2], [[0, 0], [0, 1]], ks=[1], grades=[2, 0.5])
    assert result["ndcg@1"] == 0.25


def test_eligible_by_hand():
    for eligible in ([False, True, True, False], [2, 1, 2], np.array([1, 2], np.uint64)):
        result = evaluate([[1]], FALLING, [[0, 0], [0, 1]], ks=[1], eligible=eligible)
        assert (result["mrr@1"], result["recall@1"], result["coverage@1"]) == (1, 0.5, 0.5)
    with pytest.warns(UserWarning, match="`eligible` should select the candidates to keep"):
        assert evaluate([[1]], FALLING, [[0, 0]], eligible=[1])["recall@20"] == 0


def test_bias_in_every_function():
    problem, bias = ([[1]], FALLING, [[0, 3]]), [0, 0, 0, 2.5]
    assert evaluate(*problem, bias=bias)["mrr@20"] == 1 / 2
    assert per_query(*problem, bias=bias)["mrr@20"].tolist() == [1 / 2]
    buckets = evaluate_by_popularity(*problem, [4, 3, 2, 1], k=2, num_buckets=2, bias=bias)
    assert buckets["exposure"].tolist() == [1 / 2, 1 / 2]


def as_sparse(kind):
    def convert(is_pair):
        # Every entry is stored, also the zeros, and in the wrong order.
        rows, columns = np.indices(is_pair.shape).reshape(2, -1)[:, ::-1]
        return getattr(sparse, kind)((3.0 * is_pair[rows, columns], (rows, columns)))

    return convert


def as_ragged(is_pair):
    import tensorflow as tf

    return tf.ragged.constant([np.flatnonzero(row).tolist() for row in is_pair])


@pytest.mark.parametrize(
    "convert",
    [
        *map(as_sparse, ["csr_matrix", "csc_array", "coo_array"]),
        pytest.param(as_ragged, marks=pytest.mark.backends("tensorflow")),
    ],
)
def test_sparse_and_ragged_labels_are_the_same_as_pairs(convert):
    random = np.random.default_rng(0)
    embeddings = random.standard_normal((6, 3)), random.standard_normal((9, 3))
    order = random.random((6, 9)).argsort()
    # Each query has two relevant candidates, so that their lists could pass for pairs.
    labels = order < 2, order > 2 + np.arange(6)[:, None] * 2
    options = {"ks": [3], "grades": np.arange(1, 13)}
    expected = per_query(*embeddings, *map(np.argwhere, labels), **options)
    np.testing.assert_equal(per_query(*embeddings, *map(convert, labels), **options), expected)
    expected = top_k(*embeddings, 2, np.argwhere(labels[1]))
    np.testing.assert_equal(top_k(*embeddings, 2, convert(labels[1])), expected)


@pytest.mark.filterwarnings("ignore:.*also in `exclude`", "ignore:No candidate")
@settings(max_examples=100)
@given(problems(), tilings, st.integers(1, 4) | st.integers(1, 50), st.integers(0, 99))
def test_matches_reference(problem, tiling, k, seed):
    grades = np.random.default_rng(seed).choice([0, 0.5, 1, 3], len(problem[2]))
    grades[0] = 2
    eligible = some_eligible(seed, len(problem[1]))
    options = {"ks": [k], "metrics": EVERY_METRIC, "grades": grades, "eligible": eligible}
    with tiling:
        rows, means = per_query(*problem, **options), evaluate(*problem, **options)

    queries, candidates, relevant, exclude = with_ineligible_excluded(problem, eligible)
    expected = reference.graded_rows(queries, candidates, relevant, exclude, grades, k)
    np.testing.assert_allclose(np.transpose(list(rows.values())[:3]), expected)
    assert {key: np.nanmean(values) for key, values in rows.items()} == pytest.approx(means)
    assert (np.isnan(list(rows.values())) == np.isnan(expected[:, 0])).all()
    ungraded = reference.metrics(queries, candidates, relevant[grades > 0], exclude, k)
    ungraded[f"coverage@{k}"] /= eligible.mean()
    del ungraded[f"ndcg@{k}"]
    assert {key: means[key] for key in ungraded} == pytest.approx(ungraded)


@pytest.mark.filterwarnings("ignore:.*also in `exclude`")
@pytest.mark.parametrize("k", [1, 5, 20, 100])
def test_matches_trec_eval(k):
    random = np.random.default_rng(k)
    queries, candidates = random.standard_normal((40, 8)), random.standard_normal((60, 8))
    is_judged, is_excluded = random.random((2, 40, 60)) < 0.2
    grades, eligible = random.integers(0, 4, (40, 60)), random.random(60) < 0.8
    ours = per_query(
        *(queries, candidates, np.argwhere(is_judged), np.argwhere(is_excluded), [k]),
        metrics=EVERY_METRIC,
        grades=grades[is_judged],
        eligible=eligible,
    )

    def as_dicts(matrix, kept):
        return {
            str(row): {str(item): matrix[row, item].item() for item in np.flatnonzero(kept[row])}
            for row in range(len(matrix))
        }

    names = {"precision": "P", "recall": "recall", "ndcg": "ndcg_cut", "hit_rate": "success"}
    measures = {f"{name}.{k}" for name in (*names.values(), "map_cut")} | {"recip_rank", "num_rel"}
    judge = pytrec_eval.RelevanceEvaluator(as_dicts(grades, is_judged), measures)
    results = judge.evaluate(as_dicts(queries @ candidates.T, eligible & ~is_excluded))
    assert len(results) == 40
    for row, theirs in results.items():
        expected = {name: theirs[f"{their_name}_{k}"] for name, their_name in names.items()}
        # trec_eval divides by all the relevant candidates, and its reciprocal rank has no cutoff.
        expected["map"] = theirs[f"map_cut_{k}"] * max(1, theirs["num_rel"] / k)
        expected["mrr"] = theirs["recip_rank"] * expected["hit_rate"]
        assert {name: ours[f"{name}@{k}"][int(row)] for name in expected} == pytest.approx(expected)
