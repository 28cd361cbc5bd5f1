"""`layers.TopK`, on every back end."""

import json
import re
import zipfile
from unittest import mock

import numpy as np
import pytest

from tests.evaluation import reference
from tests.workflows.processes import run_python
from tfrs_logq import _backend as xp
from tfrs_logq._core import search
from tfrs_logq._keras.platform import IS_KERAS_3, keras
from tfrs_logq.layers import TopK

pytestmark = pytest.mark.both_keras
on_tensorflow = pytest.mark.skipif(xp.NAME != "tensorflow", reason="Only TensorFlow has this.")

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
    if mode == "jit" and xp.NAME == "torch":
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
        TopK(CANDIDATES)(np.ones((100, 2), np.float32))
    assert {call.args[0].shape[0] for call in product.call_args_list} == {25}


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


def test_half_precision_queries_are_scored_in_float32():
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        model = keras.Sequential([keras.layers.Activation("linear")])
        result = TopK([[256, 0], [256, 1]], k=1)(model(np.array([[256, 1]], np.float32)))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert lists(result) == ([[65537]], [[1]])


def test_ids_that_differ_above_bit_31():
    ids = np.array(IDS) + [0, 2**32 - 10, 0, 0]
    narrow = TopK(CANDIDATES, IDS, k=1)
    if xp.NAME == "jax":
        with pytest.raises(ValueError, match="`candidate_ids`.*jax_enable_x64"):
            TopK(CANDIDATES, ids)
        return
    assert lists(narrow(QUERIES[:1], ids[None, 1:2]))[1] == [[10]]
    layer = TopK(CANDIDATES, ids, k=1)
    assert lists(layer(QUERIES[[0, 0]], ids[:2, None]))[1] == [[2**32 + 10], [10]]
    with pytest.raises(ValueError, match="`exclude_ids` is .*int32"):
        layer(QUERIES, SEEN.astype(np.int32))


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
    with pytest.raises(ValueError, match="`candidate_ids` holds strings.*jit_compile=False"):
        tf.function(layer, jit_compile=True)(QUERIES)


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
assert sys.argv[2] == "tensorflow" or "tfrs_logq._backend.tensorflow" not in sys.modules
print(json.dumps([part.tolist() for part in result]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not IS_KERAS_3, reason="Keras 2 has one back end.")
@pytest.mark.parametrize("other", sorted({"tensorflow", "jax", "torch"} - {xp.NAME}))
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


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("candidate_embeddings", [1.0], "shape (1,)"),
        ("candidate_embeddings", [[1.0], [np.nan]] * 2, "nan for candidate row 1"),
        ("candidate_embeddings", [[1e39]] * 4, "finite in float32"),
        ("candidate_ids", [1, 2], "shape (2,)"),
        ("candidate_ids", [1.0, 2.0, 3.0, 4.0], "float"),
        ("candidate_ids", [7, 2, 7, 4], "7 again"),
        ("candidate_ids", [1, 2, 3, -1], "marks an empty slot"),
        ("k", 0, "got 0"),
        ("k", 10**9, "received 1000000000"),
        ("bias", [1.0], "shape (1,)"),
        ("bias", [0, 0, -np.inf, 0], "-inf for candidate row 2"),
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
    with pytest.raises(ValueError, match=f"`{name}`.*{re.escape(message)}"):
        TopK(CANDIDATES, IDS)(**{"query_embeddings": QUERIES, name: value})
