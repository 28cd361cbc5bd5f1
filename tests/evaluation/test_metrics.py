import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evaluation import reference
from tests.evaluation.problems import problems, tiling, tilings
from tfrs_logq._keras.platform import keras
from tfrs_logq.evaluation import evaluate

FALLING = np.array([[5.0], [4.0], [3.0], [2.0], [1.0]])


def test_hand_calculation():
    # Query 0 sees 1, 2, 3 and wants 2, 3, 4. Query 1 wants nothing. Query 2 sees 0, 1, 2.
    relevant = [[0, 2], [0, 3], [0, 4], [0, 2], [2, 4]]
    result = evaluate([[1], [-1], [1]], FALLING, relevant, exclude=[[0, 0], [0, 0]], ks=[3])
    dcg = 1 / math.log2(3) + 1 / 2
    assert result == pytest.approx(
        {
            "recall@3": 2 / 3 / 2,
            "ndcg@3": dcg / (1 + dcg) / 2,
            "hit_rate@3": 1 / 2,
            "mrr@3": 1 / 2 / 2,
            "coverage@3": 4 / 5,
        }
    )
    assert {type(value) for value in result.values()} == {float}


@pytest.mark.filterwarnings("ignore:.*also in `exclude`")
@settings(max_examples=250)
@given(problems(), tilings, st.integers(1, 4), st.integers(1, 50), st.booleans())
def test_matches_reference(problem, sizes, small_k, large_k, use_both):
    ks = (large_k, small_k) if use_both else (small_k,)
    expected = {name: v for k in ks for name, v in reference.metrics(*problem, k).items()}
    with sizes:
        assert evaluate(*problem, ks=ks) == pytest.approx(expected)


def test_matches_reference_with_default_tiles():
    random = np.random.default_rng(0)
    queries = random.integers(-9, 10, (20, 8)).astype(np.float32)
    candidates = random.integers(-9, 10, (3001, 8)).astype(np.float32)
    pairs = np.argwhere(queries @ candidates.T > 150)
    problem = queries, candidates, pairs[::3], pairs[1::3]
    assert evaluate(*problem) == pytest.approx(reference.metrics(*problem, 20))


@pytest.mark.parametrize("scale", [0, 1])
def test_collapsed_model_earns_nothing(scale):
    random = np.random.default_rng(0)
    queries = random.standard_normal((100, 33), np.float32)
    candidates = np.tile(scale * random.standard_normal(33, np.float32), (100, 1))
    result = evaluate(queries, candidates, [[row, row] for row in range(100)], ks=[5])
    assert result == {"recall@5": 0, "ndcg@5": 0, "hit_rate@5": 0, "mrr@5": 0, "coverage@5": 0.05}


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_scores_that_are_not_finite_are_never_retrieved(value):
    embeddings = np.full((3, 2), value, np.float32)
    assert set(evaluate(embeddings, embeddings, [[0, 0], [1, 2]]).values()) == {0}


def test_excluded_relevant_pair_is_a_miss():
    relevant, exclude = [[0, 0], [0, 0], [0, 1], [0, 2], [0, 3]], [[0, 0], [0, 3], [0, 4]]
    with pytest.warns(UserWarning, match="2 of the 4 pairs of `relevant` are also in") as caught:
        assert evaluate([[1]], FALLING, relevant, exclude)["recall@20"] == 0.5
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="Every pair of `relevant` is also in `exclude`"):
        assert evaluate([[1]], FALLING, [[0, 0]], exclude=[[0, 0]])["recall@20"] == 0


@pytest.mark.backends("tensorflow")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32"])
def test_scores_in_float32_or_better(dtype):
    import tensorflow as tf

    for wrap in tf.identity, tf.Variable, lambda tensor: tensor.numpy():
        # 65,537 and 65,536 overflow float16 and tie in bfloat16.
        queries, candidates = (wrap(tf.cast(x, dtype)) for x in ([[256, 1]], [[256, 0], [256, 1]]))
        assert evaluate(queries, candidates, wrap(tf.constant([[0, 1]])))["mrr@20"] == 1


@pytest.mark.backends("jax", "torch")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_reads_a_towers_output(dtype):
    """On PyTorch it requires a gradient."""
    tower = keras.layers.Embedding(3, 2, weights=np.float32([[256, 1], [256, 0], [256, 1]]))
    vectors = keras.ops.cast(tower(keras.ops.arange(3)), dtype)
    assert getattr(vectors, "requires_grad", True)
    assert evaluate(vectors[:1], vectors[1:], keras.ops.array([[0, 1]]))["mrr@20"] == 1


@pytest.mark.both_keras
def test_reads_keras_weights():
    layer = keras.layers.Embedding(5, 1)
    layer(np.array([0]))
    layer.set_weights([FALLING])
    assert evaluate(layer.embeddings, layer.embeddings, [[0, 3]])["mrr@20"] == 1 / 4


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize("num_queries", [1, 20])
def test_wide_inputs_keep_their_precision(dtype, num_queries):
    counts = np.array([[2**30], [2**30 + 1]], dtype)
    relevant = [[row, 1] for row in range(num_queries)]
    assert evaluate(np.ones((num_queries, 1), np.float32), counts, relevant)["mrr@20"] == 1


def test_leaves_its_arguments_unchanged():
    arguments = [np.ones((2, 1)), FALLING.copy(), np.array([[1, 4], [0, 3]]), np.array([[1, 3]])]
    before = [argument.copy() for argument in arguments]
    evaluate(*arguments)
    with tiling(scores_at_once=2):
        evaluate(*arguments)
    np.testing.assert_equal(arguments, before)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("query_embeddings", np.ones(3), "shape (3,)"),
        ("query_embeddings", np.ones((2, 4)), "shapes (2, 4) and (5, 1)"),
        ("query_embeddings", [[1.0], [1.0, 2.0]], "got list"),
        ("candidate_embeddings", np.ones((0, 1)), "shape (0, 1)"),
        ("candidate_embeddings", None, "NoneType"),
        ("relevant", [], "got none"),
        ("relevant", [[0.0, 1.0]], "float64"),
        ("relevant", [["a", "b"]], "<U1"),
        ("relevant", [[0, 1, 1], [1, 2, 3]], "shape (2, 3)"),
        ("relevant", [[2, 0]], "query rows from 0 to 1"),
        ("relevant", [[0, -1]], "got [0, -1]"),
        ("exclude", [[0, 5]], "candidate rows from 0 to 4"),
        ("exclude", {0: [1]}, "dict"),
        ("metrics", "ndcg", "got 'ndcg'"),
        ("metrics", ["ndcg@10"], "cutoffs go in `ks`, got ['ndcg@10']"),
        ("metrics", [], "got []"),
        ("metrics", [["map"]], "got [['map']]"),
        ("grades", [1, 2], "got shape (2,)"),
        ("grades", [-1], "got -1"),
        ("grades", [np.nan], "got nan"),
        ("grades", [0], "only zeros"),
        ("eligible", [True], "5 candidates, got 1"),
        ("eligible", [False] * 5, "got none"),
        ("eligible", [], "got none"),
        ("eligible", [5], "from 0 to 4, got 5"),
        ("eligible", [-1], "got -1"),
        ("eligible", [1, 0, 1, 1, 0], "dtype bool"),
        ("eligible", [1.0], "float64"),
        ("eligible", [[0, 1]], "shape (1, 2)"),
        ("bias", [1.0], "shape (5,), one number per candidate, got shape (1,)"),
        ("bias", [0, 0, np.nan, 0, 0], "got nan in row 2"),
        ("bias", "popular", "got str"),
        ("ks", 20, "got 20"),
        ("ks", (), "got ()"),
        ("ks", (5, 0), "got (5, 0)"),
        ("ks", (2.5,), "got (2.5,)"),
    ],
)
def test_bad_input(name, value, message):
    good = {"query_embeddings": [[1], [1]], "candidate_embeddings": FALLING, "relevant": [[0, 0]]}
    with pytest.raises(ValueError, match=f"`{name}`.*{re.escape(message)}"):
        evaluate(**{**good, name: value})
