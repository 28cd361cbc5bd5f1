"""What the maths promises, measured on the package."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from tests.problems import make_loss, problem, value_and_gradients
from tfrs_logq import losses
from tfrs_logq.layers import RetrievalLoss

RANDOM = np.random.default_rng(0)
ITEMS = RANDOM.normal(size=(6, 4))
QUERY = 0.4 * ITEMS[:1]
SCORES = ITEMS @ QUERY[0]
SKEWED = np.array([0.1, 0.5, 0.2, 0.1, 0.06, 0.04])


def sampled(loss, drawn, q, **settings):
    """The loss, and its gradient by the query, for item 0 against the `drawn` items."""
    ids, query = np.concatenate([[0], drawn]), tf.constant(QUERY)
    with tf.GradientTape() as tape:
        tape.watch(query)
        value = RetrievalLoss(make_loss(loss), **settings)(
            query,
            ITEMS[ids],
            candidate_sampling_probability=None if q is None else q[ids],
            candidate_ids=ids,
        )
    return value.numpy(), tape.gradient(value, query).numpy()[0]


@pytest.mark.parametrize("q", [SKEWED, np.full(6, 1 / 6), SKEWED[::-1]])
@pytest.mark.parametrize("remove_hits", [False, True])
def test_z_is_unbiased_for_any_q(q, remove_hits):
    # The exact expectation: every sample of two draws, by its probability.
    mean = 0
    for drawn in map(list, np.ndindex(6, 6)):
        value = sampled("no_positive", drawn, q, remove_accidental_hits=remove_hits)[0]
        kept_none = remove_hits and not any(drawn)
        mean += 0 if kept_none else q[drawn].prod() * np.exp(value + SCORES[0])
    np.testing.assert_allclose(mean, np.exp(SCORES[int(remove_hits) :]).sum())


@pytest.mark.parametrize("remove_hits", [False, True])
@pytest.mark.parametrize("loss", ["logq", "no_positive", "refined"])
def test_gradients_reach_their_limit(loss, remove_hits):
    probabilities = softmax(SCORES)
    limit = probabilities @ ITEMS - ITEMS[0]
    if remove_hits and loss != "refined":
        limit /= 1 - probabilities[0]

    def error(count, q):
        drawn = np.random.default_rng(count).choice(6, count, p=SKEWED)
        settings = {"remove_accidental_hits": remove_hits, "merge_duplicates": True}
        gradient = sampled(loss, drawn, q, **settings)[1]
        return np.linalg.norm(gradient - limit) / np.linalg.norm(limit)

    assert error(200_000, SKEWED) < min(0.02, error(20, SKEWED))
    assert error(200_000, None) > 0.1


@pytest.mark.parametrize(
    ("loss", "changes"),
    [("logq", False), ("no_positive", False), ("bilateral", False), ("refined", True)],
)
def test_scaling_q_changes_only_the_refined_gradient(loss, changes):
    batch = problem(("q", "hits"))
    before = value_and_gradients(batch, make_loss(loss))[1]["queries"]
    batch.options["q"] /= 100
    after = value_and_gradients(batch, make_loss(loss))[1]["queries"]
    assert np.allclose(before, after) != changes


@pytest.mark.parametrize(
    ("query_ids", "matters"), [(None, False), (np.arange(11), False), (np.arange(11) // 2, True)]
)
def test_t1_matters_exactly_with_several_positives(query_ids, matters):
    batch = problem(("q",))
    batch.options["query_ids"] = query_ids
    (low, low_gradients), (high, high_gradients) = (
        value_and_gradients(batch, losses.BilateralSoftmax(t1)) for t1 in (0.1, 10.0)
    )
    assert np.isclose(low, high) != matters
    assert np.allclose(low_gradients["queries"], high_gradients["queries"]) != matters


def test_a_large_t1_gives_the_mean_positive():
    value = losses.BilateralSoftmax(1e6)([[1, 1, 0]], [[1.0, 4.0, 0.0]])
    np.testing.assert_allclose(value, -2.5, rtol=1e-5)
