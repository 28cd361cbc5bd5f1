"""Each row scores its query's positives with its own vector."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import frameworks, reference
from tests.problems import (
    FEATURES,
    assert_matches_reference,
    make_loss,
    problem,
    value_and_gradients,
)
from tfrs_logq import losses
from tfrs_logq.layers import RetrievalLoss


def with_one_more_dimension(vectors, values):
    return np.concatenate([vectors, np.broadcast_to(values, (*vectors.shape[:-1], 1))], -1)


@pytest.mark.parametrize("name", reference.LOSSES)
@settings(max_examples=1 if frameworks.NAME == "jax" else 10)
@given(
    features=st.sets(st.sampled_from(FEATURES)),
    seed=st.integers(0, 2**16),
    shift=st.floats(0.5, 30) | st.floats(-30, -0.5),
)
def test_a_constant_added_to_one_rows_scores_changes_nothing(name, features, seed, shift):
    batch = problem({*features, "groups"}, seed)
    batch.options["query_ids"][1] = batch.options["query_ids"][0]
    options = {"reduction": "none"}
    loss = (
        losses.BilateralSoftmax(0.3, 0.7, **options)
        if name == "bilateral"
        else make_loss(name, **options)
    )
    # Every item has a 1 there, so a query's last number is added to all of its scores.
    for part in batch.inputs.keys() - {"temperature"}:
        batch.inputs[part] = with_one_more_dimension(batch.inputs[part], float(part != "queries"))
    before, gradients = value_and_gradients(batch, loss)
    batch.inputs["queries"][0, ..., -1] = shift
    np.testing.assert_allclose(value_and_gradients(batch, loss)[0], before, atol=1e-9)
    by_shift = gradients["queries"][..., -1].reshape(len(before), -1).sum(1)
    np.testing.assert_allclose(by_shift, 0, atol=1e-9)


@pytest.mark.parametrize(
    "features", frameworks.thinned([("heads", "mask", "padding", "extra"), ("q", "hits")], 2)
)
def test_queries_that_span_several_tiles_and_blocks(features):
    batch = problem(features, rows=330)
    sizes = [1, 150, 2, 1, 70, 3, 40, 63]
    batch.options["query_ids"] = np.random.default_rng(0).permutation(np.repeat(range(8), sizes))
    assert_matches_reference(batch, "bilateral", by_row=True)


@pytest.mark.parametrize(("t1", "pooled", "shares"), [(1e8, 2.5, [0.5, 0.5]), (1e-8, 4, [0, 1])])
def test_an_extreme_t1_gives_the_mean_or_the_best_in_float32(t1, pooled, shares):
    layer = RetrievalLoss(losses.BilateralSoftmax(t1, reduction="none"))
    arrays = {"queries": np.float32([[1, 4, 0], [0, 0, 0]]), "items": np.eye(3, dtype="f")}
    value, gradients = frameworks.value_and_gradients(
        lambda queries, items: layer(queries, items, query_ids=[7, 7]),
        {name: frameworks.constant(array) for name, array in arrays.items()},
        ["queries"],
    )
    np.testing.assert_allclose(value, [-pooled, 0], atol=1e-5)
    np.testing.assert_allclose(gradients["queries"][0], [-shares[0], -shares[1], 1], atol=1e-5)


@pytest.mark.parametrize("rows", [0, 3])
def test_a_batch_with_no_real_row(rows):
    layer = RetrievalLoss(losses.BilateralSoftmax())
    vectors = frameworks.constant(np.ones((rows, 2), "f"))
    rest = {"query_ids": np.zeros(rows, "int32"), "candidate_mask": np.zeros(rows, bool)}
    value, gradients = frameworks.value_and_gradients(
        lambda queries: layer(queries, vectors, **rest), {"queries": vectors}, ["queries"]
    )
    assert value == 0 and not gradients["queries"].any()
