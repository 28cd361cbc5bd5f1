import numpy as np
import pytest
import tensorflow as tf

from tests import reference
from tests.frequency.state import refused, snapshot, unchanged
from tfrs_logq.layers import RetrievalLoss
from tfrs_logq.losses import NoPositiveSoftmax
from tfrs_logq.sampling import CandidateQueue

EMBEDDINGS = np.float32(np.random.default_rng(0).normal(size=(16, 2)))
Q = np.float32(np.arange(1, 17) / 100)
KINDS = {
    "int32": np.arange(16, dtype=np.int32) - 3,
    "int64": np.arange(16) + 2**60,
    "strings": np.array(
        [b"", b"a\0", b"\xff" * 64, *(b"\xc3\xa9" * i for i in range(1, 14))], object
    ),
}


def batch(rows, kind="int64"):
    return [tf.constant(column[rows]) for column in (EMBEDDINGS, KINDS[kind], Q)]


def assert_rows(outputs, rows, kind="int64"):
    for got, want in zip(outputs, batch(rows, kind), strict=True):
        assert got.dtype == want.dtype and got.numpy().tolist() == want.numpy().tolist()


def learner(queue, specs=None, **options):
    def learn(embeddings, ids, q):
        return queue(embeddings, ids, q, training=True)

    return tf.function(learn, input_signature=specs, autograph=False, **options)


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_holds_the_newest_candidates(kind, graph):
    specs = [tf.TensorSpec([None, *t.shape[1:]], t.dtype) for t in batch([0], kind)]
    learn, held = learner(CandidateQueue(5, 2), specs), []
    for rows in ([], [0, 1], [2], [], [3, 4, 5], list(range(6, 13)), [13], [14]):
        outputs = (learn if graph else learn.python_function)(*batch(rows, kind))
        assert_rows(outputs, rows + held, kind)
        held = (rows + held)[:5]


def test_warm_up_only_fills_and_evaluation_only_reads():
    queue = CandidateQueue(5, 2, warmup_steps=2)
    for row in (0, 1):
        with unchanged(queue):
            assert_rows(queue(*batch([9]), training=False), [9])
        assert_rows(queue(*batch([row]), training=True), [row])
    with unchanged(queue):
        assert_rows(queue(*batch([9]), training=False), [9, 1, 0])


def test_no_gradient_reaches_an_earlier_batch():
    queue, first, second = CandidateQueue(5, 2), batch([0]), batch([1])
    with tf.GradientTape() as tape:
        tape.watch([first[0], second[0]])
        queue(*first, training=True)
        joined = queue(*second, training=True)[0]
    old, new = tape.gradient(joined, [first[0], second[0]])
    assert old is None and new.numpy().tolist() == [[1, 1]] and not queue.trainable_weights


@pytest.mark.parametrize("jit_compile", [False, True])
def test_unfilled_slots_never_count(jit_compile):
    queue, layer = CandidateQueue(7, 2, warmup_steps=2), RetrievalLoss(NoPositiveSoftmax())

    @tf.function(jit_compile=jit_compile, autograph=False)
    def step(*inputs):
        embeddings, ids, q = queue(*inputs, training=True)
        return layer(inputs[0], embeddings, None, q, ids)

    held = []
    for index, rows in enumerate(np.arange(10).reshape(5, 2).tolist()):
        columns = rows + held if index >= 2 else rows
        expected = reference.row_losses(
            "no_positive", EMBEDDINGS[rows], EMBEDDINGS[columns], q=Q[columns]
        )
        assert float(step(*batch(rows))) == pytest.approx(expected.sum(), abs=1e-5)
        held = (rows + held)[:7]


@pytest.mark.parametrize("kind", ["int64", "strings"])
def test_checkpoint_holds_it_whole(tmp_path, kind):
    first, second = (CandidateQueue(5, 2, warmup_steps=2) for _ in range(2))
    first(*batch([0, 1, 2], kind), training=True)
    path = tf.train.Checkpoint(layer=first).save(str(tmp_path / "state"))
    tf.train.Checkpoint(layer=second).restore(path).assert_consumed()
    assert_rows(second(*batch([3], kind), training=True), [3], kind)
    assert_rows(second(*batch([4], kind), training=True), [4, 3, 0, 1, 2], kind)


def test_a_batch_that_overflowed_is_not_stored():
    queue = CandidateQueue(5, 2)
    with unchanged(queue):
        assert queue([[np.inf, 0.0]], [1], [0.5], training=True)[0][0, 0] == np.inf


def test_half_precision_embeddings_keep_a_tiny_q():
    queue, embeddings = CandidateQueue(5, 2), tf.ones([1, 2], tf.float16)
    for _ in range(2):
        joined, _, q = queue(embeddings, [1], [1e-9], training=True)
    assert joined.dtype == tf.float16
    np.testing.assert_allclose(q, [1e-9, 1e-9], 1e-6)


@pytest.mark.parametrize("graph", [False, pytest.param(True, marks=pytest.mark.keras2)])
@pytest.mark.parametrize(
    ("held", "inputs", "message"),
    [
        (1, ([[0.0] * 3], [1], [0.5]), "`embeddings` has width .*3.*, but `embedding_dim` is 2"),
        (1, ([0.0] * 2, [1], [0.5]), r"`embeddings` must have shape \[N, D\]"),
        (1, ([[0.0] * 2], [1, 2], [0.5]), "`ids` has .*2.* entries, but there are .*1.* embed"),
        (1, ([[0.0] * 2], [1], [0.5] * 2), "`probabilities` has .*2.* entries"),
        (1, ([[0.0] * 2], [1], [80.0]), r"`probabilities` must hold probabilities in \(0, 1\]"),
        (1, ([[0.0] * 2], ["a"], [0.5]), "`ids` holds strings, but this layer holds integer ids"),
        ("a", ([[0.0] * 2], [1], [0.5]), "`ids` holds integers, but this layer holds string ids"),
        ("a", ([[0.0] * 2], ["é" * 33], [0.5]), "66.* bytes, but `max_id_bytes` is 64"),
        (2**40, ([[0.0] * 2], [1], [0.5]), "int32, which cannot hold all stored ids"),
    ],
)
def test_bad_call_leaves_the_state(graph, held, inputs, message):
    queue = CandidateQueue(5, 2)
    queue([[1.0, 2.0]], [held], [0.5], training=True)
    inputs = [tf.constant(value) for value in inputs]
    learn = learner(queue, [tf.TensorSpec([None] * t.shape.rank, t.dtype) for t in inputs])
    with refused(message, queue):
        (learn if graph else learn.python_function)(*inputs)


def test_bad_call_under_xla_gives_nan_and_leaves_the_state():
    queue = CandidateQueue(5, 2)
    learn, (embeddings, ids, q) = learner(queue, jit_compile=True), batch([0, 1])
    with unchanged(queue):
        assert np.isnan(learn(embeddings, ids, -q)[2]).all()
    learn(embeddings, ids, q)
    assert snapshot(queue)["filled"] == 2


def test_training_must_be_given():
    queue = CandidateQueue(5, 2)
    with refused("CandidateQueue has state, so it needs `training=True`", queue):
        queue(*batch([0]))


@pytest.mark.parametrize("name", ["size", "embedding_dim", "warmup_steps", "max_id_bytes"])
def test_bad_settings(name):
    with pytest.raises(ValueError, match=f"`{name}` must be an integer of at least ., got -1"):
        CandidateQueue(**{"size": 4, "embedding_dim": 2, name: -1})
