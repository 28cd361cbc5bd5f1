"""The kernel's values and gradients against the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from tests import frameworks, problems, reference
from tests.problems import assert_matches_reference, make_loss, problem
from tests.reference import ALL_LOSSES as LOSSES
from tfrs_logq._frameworks import xp
from tfrs_logq.layers import RetrievalLoss

EVERYTHING = (
    "q",
    "hits",
    "extra",
    "heads",
    "mask",
    "hard",
    "groups",
    "negatives",
    "padding",
    "exclude",
)
MERGED = [
    ("merge", "hits", "q", "extra"),
    ("merge", "heads", "negatives"),
    ("merge", "groups", "q"),
    ("merge", "sampled_only", "groups", "q"),
    ("merge", "exclude", "padding", "q"),
]
EACH_OPTION = [(), *((feature, "q") for feature in problems.FEATURES), *MERGED, EVERYTHING]


def cases(options, losses):
    """Every option with every loss. JAX compiles each case, so there the losses take turns."""
    return [
        pytest.param(features, loss, id=f"{'+'.join(features)}-{loss}")
        for row, features in enumerate(options)
        for column, loss in enumerate(losses)
        if frameworks.NAME != "jax" or column == row % len(losses)
    ]


@pytest.mark.parametrize(("features", "loss"), cases(EACH_OPTION, LOSSES))
def test_each_option_on_a_small_batch(loss, features):
    assert_matches_reference(problem(features), loss)


@pytest.mark.parametrize(("features", "loss"), cases(EACH_OPTION, ["bilateral", "logq"]))
def test_each_option_in_tiles(loss, features, small_tiles):
    assert_matches_reference(problem(features), loss)


@pytest.mark.parametrize(("features", "loss"), cases([("q", "merge"), EVERYTHING], LOSSES))
def test_any_upstream_gradient(loss, features, small_tiles):
    assert_matches_reference(problem(features), loss, by_row=True)


@settings(max_examples=5 if frameworks.NAME == "jax" else 60)
@given(
    loss=st.sampled_from(LOSSES),
    features=st.sets(st.sampled_from(problems.FEATURES)),
    rows=st.integers(1, 40),
    seed=st.integers(0, 2**16),
)
def test_random_batches(loss, features, rows, seed):
    assert_matches_reference(problem(features, seed, rows), loss)


@pytest.mark.parametrize("loss", ["logq", "weighted"])
def test_float32_over_several_default_tiles(loss):
    batch = problem(("q", "hits", "extra"), rows=400)
    assert_matches_reference(batch, loss, dtype=np.float32, tolerance=2e-4)


@pytest.mark.parametrize(("sizes", "loss"), cases([("100", "1"), ("1", "1e-3")], LOSSES))
def test_extreme_scores(loss, sizes):
    scale, temperature = map(float, sizes)
    batch = problem(("q", "hits"))
    batch.inputs = {name: value * scale for name, value in batch.inputs.items()}
    batch.inputs["temperature"] = np.array(temperature)
    assert_matches_reference(batch, loss, dtype=np.float32, tolerance=2e-3)


@pytest.mark.parametrize("shape", [(1, 11), (11,), (11, 1), (1, 1)])
def test_masks_broadcast(shape):
    batch = problem(("q",))
    batch.options["mask"] = np.arange(np.prod(shape)).reshape(shape) % 3 != 1
    assert_matches_reference(batch, "no_positive")


def test_more_hard_negatives_than_there_are(small_tiles):
    batch = problem(("q", "hard", "hits"))
    batch.options["num_hard"] = 50
    assert_matches_reference(batch, "no_positive")


@pytest.mark.parametrize("hits", [(), ("hits",)])
def test_merging_is_exact_when_copies_of_an_id_differ(hits, small_tiles):
    batch = problem(("q", "merge", *hits))
    batch.inputs["candidates"][::3] += np.random.default_rng(0).normal(size=(4, 5))
    assert_matches_reference(batch, "logq")


def test_columns_with_equal_checksums_may_yet_differ(small_tiles):
    batch = problem(("merge",))
    batch.inputs["candidates"][::3] = batch.inputs["candidates"][::3, ::-1]
    assert_matches_reference(batch, "logq")


def test_a_history_with_the_rows_own_item_drops_its_merged_copies(small_tiles):
    batch = problem(("merge", "exclude"))
    batch.options["exclude"][::2, 0] = batch.options["ids"][::2]
    assert_matches_reference(batch, "logq")


def test_tied_heads_share_the_gradient():
    plain, tied = problem(("q",)), problem(("q",))
    for batch in (plain, tied):
        # Exact products, since rounding could part the heads.
        batch.inputs = {name: np.round(value * 2) / 2 for name, value in batch.inputs.items()}
    tied.inputs["queries"] = np.stack([plain.inputs["queries"]] * 2, 1)
    one, two = (problems.value_and_gradients(b, make_loss("logq"))[1] for b in (plain, tied))
    np.testing.assert_allclose(two["queries"], np.stack([one["queries"] / 2] * 2, 1))
    np.testing.assert_allclose(two["candidates"], one["candidates"])


def test_per_query_negatives_alone():
    batch = problem(("negatives", "q"))
    batch.options["in_batch"] = False
    assert_matches_reference(batch, "refined")


def test_gradients_for_weights_and_probabilities(small_tiles):
    batch = problem(("q", "merge"))
    layer = RetrievalLoss(temperature=0.8, **batch.settings())
    names = ("sample_weight", "candidate_sampling_probability")
    with frameworks.float64():
        _, gradients = frameworks.value_and_gradients(layer, batch.arguments(), names)
    by_weight, by_q = map(gradients.get, names)
    np.testing.assert_allclose(by_weight, batch.expected("logq") / batch.weights)
    q = batch.options["q"]
    direction = q * np.random.default_rng(0).normal(size=len(q))
    slope = reference.slope(lambda q: batch.expected("logq", q=q).sum(), q, direction)
    np.testing.assert_allclose(np.sum(by_q * direction), slope, rtol=1e-6)


def test_bfloat16_embeddings_give_exact_scores_and_float32_sums():
    random = np.random.default_rng(0)
    # Multiples of 1 / 64 below 2 have the 8 bits of a bfloat16.
    queries, items = random.integers(-127, 128, (2, 200, 32)) / 64
    layer = RetrievalLoss(temperature=0.3)
    value, gradients = frameworks.value_and_gradients(
        lambda **given: layer(*(xp.cast(x, "bfloat16") for x in given.values())),
        {
            "a": frameworks.constant(np.float32(queries)),
            "b": frameworks.constant(np.float32(items)),
        },
        ["a"],
    )
    logits = queries @ items.T / 0.3
    np.testing.assert_allclose(value, np.sum(logsumexp(logits, 1) - np.diag(logits)), rtol=2e-6)
    expected = (softmax(logits, 1) - np.eye(200)) @ items / 0.3
    assert np.linalg.norm(gradients["a"] - expected) < 2**-8 * np.linalg.norm(expected)
