"""`layers.TopK`, on every back end."""

import itertools
import json
import re
import zipfile
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tests import frameworks
from tests.evaluation import reference
from tests.workflows.processes import run_python
from tfrs_logq._core import search
from tfrs_logq._frameworks import xp
from tfrs_logq._keras.platform import keras
from tfrs_logq.layers import TopK

pytestmark = pytest.mark.both_keras
on_tensorflow = pytest.mark.backends("tensorflow")

CANDIDATES = np.array([[1, 0], [0.5, 0.5], [0, 1], [-1, 0]], np.float32)
QUERIES = np.eye(2, dtype=np.float32)
IDS, NAMES = [10, 20, 30, 40], ["ten", "twenty", "dreißig", "forty"]
SEEN = np.array([[10, 99], [30, 20]])
UNSEEN = ([[0.5, 0, -1], [0, 0, -np.inf]], [[20, 30, 40], [10, 40, -1]])


def lists(result):
    return tuple(xp.to_numpy(xp.asarray(part)).tolist() for part in result)


def model_of(layer, width=2, id_dtype="int64", num_flags=None):
    inputs = [keras.Input((width,)), keras.Input((None,), dtype=id_dtype, name="exclude_ids")]
    if num_flags:
        inputs.append(keras.Input((num_flags,), dtype="bool"))
    options = dict(zip(["exclude_ids", "eligible"], inputs[1:], strict=False))
    return keras.Model(inputs, layer(inputs[0], **options))


def test_worked_cases():
    layer = TopK(CANDIDATES, IDS, k=3)
    assert lists(layer(QUERIES)) == ([[1, 0.5, 0]] * 2, [[10, 20, 30], [30, 20, 10]])
    assert lists(layer([[1, 0], [0, 1]], exclude_ids=SEEN.tolist())) == UNSEEN
    biased = TopK(CANDIDATES, IDS, k=3, bias=[0, 0.75, 0, 0])(QUERIES, eligible=[1, 1, 0, 1])
    assert lists(biased) == ([[1.25, 1, -1], [1.25, 0, 0]], [[20, 10, 40]] * 2)


def test_ids_are_rows_by_default_and_k_may_exceed_them():
    scores, ids = lists(TopK(CANDIDATES, k=6)(QUERIES[:1], exclude_ids=[[1, -1, 4]]))
    assert (scores, ids) == ([[1, 0, -1, *[-np.inf] * 3]], [[0, 2, 3, -1, -1, -1]])


def test_no_queries_and_no_exclusions():
    layer = TopK(CANDIDATES, IDS, k=1)
    assert [tuple(part.shape) for part in layer(QUERIES[:0], SEEN[:0])] == [(0, 1)] * 2
    assert lists(layer(QUERIES, SEEN[:, :0]))[1] == [[10], [30]]


@pytest.mark.parametrize(
    ("mode", "k", "spread"),
    [
        ("eager", 3, 1),
        ("eager", 12, 9),
        ("eager", 700, 9),
        ("predict", 3, 9),
        pytest.param("jit", 3, 1, marks=pytest.mark.slow),
        pytest.param("jit", 12, 9, marks=pytest.mark.slow),
    ],
)
def test_matches_reference_in_uneven_tiles(mode, k, spread, monkeypatch):
    if mode == "jit" and frameworks.NAME == "torch":
        pytest.skip("`torch.compile` needs a C++ compiler.")
    monkeypatch.setattr(search, "max_tile_queries", lambda *_: 4)
    random = np.random.default_rng(k)
    # Small integers make the scores exact, and full of ties.
    queries, candidates = (
        random.integers(-spread, spread + 1, (rows, 5)).astype(np.float32) for rows in (14, 640)
    )
    ids, bias = random.permutation(900)[:640], random.integers(3, size=640)
    seen, eligible = random.integers(900, size=(14, 1000)), random.random((14, 640)) < 0.7
    layer = TopK(candidates, ids, k, bias=bias)
    if mode == "eager":
        scores, found = lists(layer(queries, seen, eligible))
    else:
        model = model_of(layer, 5, num_flags=640)
        model.compile(jit_compile=mode == "jit")
        scores, found = lists(model.predict([queries, seen, eligible], batch_size=11, verbose=0))
    for row, query in enumerate(queries):
        barred = np.flatnonzero(np.isin(ids, seen[row]) | ~eligible[row])
        best = reference.best_first([*query, 1], np.c_[candidates, bias], barred)
        assert found[row] == [*ids[list(best)], *[-1] * k][:k]
        assert scores[row] == [*best.values(), *[-np.inf] * k][:k]


def test_a_product_holds_one_tile_of_queries(monkeypatch):
    monkeypatch.setattr(search, "TILE_BYTES", 0)
    with mock.patch.object(xp, "matmul", wraps=xp.matmul) as product:
        TopK(CANDIDATES)(np.ones((64, 2), np.float32))
    assert {call.args[0].shape[0] for call in product.call_args_list} == {32}


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [2, 0, 2, 1]])
def test_gives_its_candidates_back(rows):
    vectors, ids = TopK(CANDIDATES[rows], IDS)._candidates()
    assert (vectors.tolist(), ids.tolist()) == (CANDIDATES[rows].tolist(), IDS)


def test_the_product_is_in_true_float32():
    with mock.patch.object(xp, "matmul", wraps=xp.matmul) as product:
        TopK(CANDIDATES, k=4)(QUERIES)
    assert product.call_args.kwargs["exact"]


@pytest.mark.backends("jax")
def test_constant_queries_in_a_compiled_function():
    import jax

    layer, queries = TopK(CANDIDATES, IDS, k=3), jax.numpy.asarray(QUERIES)
    assert lists(jax.jit(lambda: layer(queries, SEEN))()) == UNSEEN


def test_identical_candidates_tie_however_the_product_rounds(monkeypatch):
    random, exact = np.random.default_rng(0), xp.matmul

    def uneven(queries, vectors, **options):
        noise = random.uniform(1, 1 + 1e-5, vectors.shape[0]).astype(np.float32)
        return exact(queries, vectors, **options) * xp.asarray(noise)

    monkeypatch.setattr(xp, "matmul", uneven)
    vector_of = random.integers(4, size=50)
    expected = np.argsort(-CANDIDATES[vector_of, 0], kind="stable")
    assert lists(TopK(CANDIDATES[vector_of], k=50)(QUERIES[:1]))[1] == [expected.tolist()]


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_a_broken_query_gets_an_empty_list(value):
    result = TopK(2 * CANDIDATES, IDS, k=2)(np.array([[value, 0], [0, 1]], np.float32))
    assert lists(result) == ([[-np.inf] * 2, [2, 1]], [[-1, -1], [30, 20]])


@pytest.mark.backends("tensorflow", "torch")
def test_float64():
    layer = TopK([[2.0**30], [2.0**30 + 1]], k=1, dtype="float64")
    assert lists(layer(np.ones((1, 1)))) == ([[2**30 + 1]], [[1]])


def test_half_precision_queries_are_scored_in_float32():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        model = keras.Sequential([keras.layers.Activation("linear")])
        result = TopK([[256, 0], [256, 1]], k=1)(model(np.array([[256, 1]], np.float32)))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert lists(result) == ([[65537]], [[1]])


WIDE_IDS = np.array([10, 2**32 + 10, 30, 40])


@on_tensorflow
def test_ids_that_differ_above_bit_31_stay_different():
    inputs = [QUERIES[[0, 0]], WIDE_IDS[:2, None]]
    assert lists(TopK(CANDIDATES, IDS, k=1)(*inputs))[1] == [[20], [10]]
    model = model_of(TopK(CANDIDATES, WIDE_IDS, k=1))
    assert model.predict(inputs, verbose=0)[1].tolist() == [[2**32 + 10], [10]]


@pytest.mark.backends("jax", "torch")
def test_ids_that_keras_would_cut_are_refused():
    with pytest.raises(ValueError, match=r"`candidate_ids`.*32 bits"):
        TopK(CANDIDATES, WIDE_IDS)


@pytest.mark.backends("torch")
def test_autocast_and_gradients_stay_outside():
    import torch

    with torch.autocast("cpu"):
        result = TopK([[256, 0], [256, 1]], k=1)(torch.tensor([[256.0, 1]], requires_grad=True))
    assert lists(result) == ([[65537]], [[1]]) and not result[0].requires_grad


@on_tensorflow
def test_strings_and_ragged_lists_in_a_graph():
    import tensorflow as tf

    layer = TopK(CANDIDATES, NAMES, k=5)
    specs = tf.TensorSpec([None, None]), tf.RaggedTensorSpec([None, None], tf.string)
    function = tf.function(lambda queries, seen: layer(queries, seen), input_signature=specs)
    _, names = function(QUERIES, tf.ragged.constant([["ten", "?", "forty"], []]))
    names = np.char.decode(names.numpy().astype(bytes)).tolist()
    assert names == [
        ["twenty", "dreißig", "", "", ""],
        ["dreißig", "twenty", "ten", "forty", ""],
    ]
    with pytest.raises(tf.errors.InvalidArgumentError, match="`exclude_ids` has"):
        function(QUERIES, tf.ragged.constant([["ten"]]))
    with pytest.raises(ValueError, match=r"`candidate_ids` holds strings.*jit_compile=False"):
        tf.function(layer, jit_compile=True)(QUERIES)


@on_tensorflow
def test_strings_in_plain_lists():
    layer = TopK(CANDIDATES, np.array(NAMES), k=1)
    assert lists(layer(QUERIES, [["ten", "twenty"], []]))[1] == [["dreißig".encode()]] * 2
    assert lists(layer(QUERIES[:1], [[]]))[1] == [[b"ten"]]
    with pytest.raises(ValueError, match="marks an empty slot"):
        TopK(CANDIDATES, ["", *NAMES[1:]])


@on_tensorflow
def test_a_bad_argument_under_xla_gives_nan():
    import tensorflow as tf

    function = tf.function(TopK(CANDIDATES, k=1), jit_compile=True)
    np.testing.assert_equal(
        lists(function(QUERIES, None, np.array(IDS))), ([[np.nan]] * 2, [[-1]] * 2)
    )


@on_tensorflow
def test_two_calls_in_one_graph_leave_each_other_alone():
    import tensorflow as tf

    layer = TopK(CANDIDATES, IDS, k=3)
    both = tf.function(lambda queries: [layer(queries, seen) for seen in (SEEN, SEEN * 0)])
    assert list(map(lists, both(tf.constant(QUERIES)))) == [UNSEEN, lists(layer(QUERIES))]


def test_saves_its_vectors_as_weights(tmp_path):
    candidates = np.concatenate([CANDIDATES, np.tile(np.float32([-9, -9]), (2000, 1))])
    layer = TopK(candidates, [*IDS, *range(100, 2100)], k=2, bias=np.full(2004, 1))
    assert not layer.trainable_weights
    model_of(layer).save(tmp_path / "index.keras")
    with zipfile.ZipFile(tmp_path / "index.keras") as archive:
        assert len(json.dumps(json.loads(archive.read("config.json")))) < 4000
    result = keras.models.load_model(tmp_path / "index.keras")([QUERIES, SEEN])
    assert lists(result) == ([[1.5, 1], [1, 1]], [[20, 30], [10, 40]])


LOAD = """
import json, os, sys
os.environ["KERAS_BACKEND"] = sys.argv[2]
import keras, numpy as np, tfrs_logq
inputs = [np.eye(2, dtype="float32"), np.array([[10, 99], [30, 20]])]
result = keras.models.load_model(sys.argv[1]).predict(inputs, verbose=0)
print(json.dumps([part.tolist() for part in result]))
"""


@pytest.mark.slow
@pytest.mark.keras3
@pytest.mark.parametrize(
    "other",
    [
        name
        for name in ("tensorflow", "jax", "torch")
        if name != frameworks.NAME and find_spec(name)
    ],
)
def test_loads_on_the_other_back_ends(other, tmp_path):
    model_of(TopK(CANDIDATES, IDS, k=3)).save(tmp_path / "index.keras")
    assert tuple(run_python("-c", LOAD, tmp_path / "index.keras", other)) == UNSEEN


SERVE = """
import json, sys
sys.modules["tfrs_logq"] = None
import tensorflow as tf
answers = []
for path, seen in json.loads(sys.argv[1]):
    seen = tf.constant(seen, tf.string if isinstance(seen[0][0], str) else tf.int64)
    model = tf.saved_model.load(path)
    scores, ids = model.serve([tf.eye(2), seen])
    answers.append([scores.numpy().tolist(), ids.numpy().tolist()])
print(json.dumps(answers, default=bytes.decode))
"""


@pytest.mark.slow
@on_tensorflow
def test_an_export_answers_without_this_package(tmp_path):
    model_of(TopK(CANDIDATES, IDS, k=3)).export(str(tmp_path / "ids"))
    model_of(TopK(CANDIDATES, NAMES, k=3), id_dtype="string").save(tmp_path / "names.keras")
    keras.models.load_model(tmp_path / "names.keras").export(str(tmp_path / "names"))
    requests = [
        (str(tmp_path / "ids"), SEEN.tolist()),
        (str(tmp_path / "names"), [["ten", ""], ["dreißig", "twenty"]]),
    ]
    by_id, by_name = run_python("-c", SERVE, json.dumps(requests))
    assert tuple(by_id) == UNSEEN
    assert by_name == [UNSEEN[0], [["twenty", "dreißig", "forty"], ["ten", "forty", ""]]]


@pytest.mark.slow
@pytest.mark.backends("jax")
def test_an_export_from_jax_answers_without_this_package(tmp_path):
    pytest.importorskip("tensorflow")
    candidates = np.r_[CANDIDATES, -9 - np.arange(4000).reshape(-1, 2)]
    model_of(TopK(candidates, [*IDS, *range(100, 2100)], k=2)).export(str(tmp_path))
    (answer,) = run_python("-c", SERVE, json.dumps([(str(tmp_path), SEEN.tolist())]))
    assert answer == [[[0.5, 0], [0, 0]], [[20, 30], [10, 40]]]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("candidate_embeddings", [1.0], "shape (1,)"),
        ("candidate_embeddings", [[1.0], [np.nan]] * 2, "nan in row 1"),
        ("candidate_embeddings", [[1e39]] * 4, "finite in float32"),
        ("candidate_ids", [1, 2], "shape (2,)"),
        ("candidate_ids", [1.0, 2.0, 3.0, 4.0], "float"),
        ("candidate_ids", [7, 2, 7, 4], "7 again"),
        ("candidate_ids", [1, 2, 3, -1], "marks an empty slot"),
        ("k", 0, "got 0"),
        ("k", 10**9, "got 1000000000"),
        ("bias", [1.0], "shape (1,)"),
        ("bias", [0, 0, -np.inf, 0], "-inf in row 2"),
    ],
)
def test_bad_arguments(name, value, message):
    with pytest.raises(ValueError, match=f"`{name}`.*{re.escape(message)}"):
        TopK(**{"candidate_embeddings": CANDIDATES, "candidate_ids": IDS, name: value})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("query_embeddings", QUERIES[0], "[B, D]"),
        ("query_embeddings", QUERIES[:, :1], "has width 1"),
        ("exclude_ids", SEEN[0], "[B, L]"),
        ("exclude_ids", SEEN[:1], "1 rows for 2 queries"),
        ("exclude_ids", [["a"], ["b"]], "string"),
        ("eligible", [True], "1 entries, but there are 4 candidates"),
        ("eligible", [[True] * 4] * 3, "3 rows for 2 queries"),
        ("eligible", IDS, "booleans"),
    ],
)
def test_bad_calls(name, value, message):
    with pytest.raises(ValueError, match=f"(?i)`{name}`.*{re.escape(message)}"):
        TopK(CANDIDATES, IDS)(**{"query_embeddings": QUERIES, name: value})


@pytest.mark.backends("jax")
def test_changing_sizes_compile_a_few_times(caplog):
    import jax

    random = np.random.default_rng(0)
    candidates = random.integers(-9, 10, (70, 3)).astype(np.float32)
    layer = TopK(candidates, k=2)
    with jax.log_compiles():
        for count, length in itertools.product([1, 2, 3, 5, 7, 11, 16, 260], range(1, 16)):
            queries = random.integers(-9, 10, (count, 3)).astype(np.float32)
            seen = random.integers(70, size=(count, length))
            scores = queries @ candidates.T
            np.put_along_axis(scores, seen, -np.inf, 1)
            expected = np.argsort(-scores, kind="stable")[:, :2]
            np.testing.assert_array_equal(layer(queries, seen)[1], expected)
    assert 4 <= sum(message.startswith("Compiling") for message in caplog.messages) <= 8


def test_exclusions_in_a_data_frame():
    assert lists(TopK(CANDIDATES, IDS, k=3)(QUERIES, exclude_ids=pd.DataFrame(SEEN))) == UNSEEN
