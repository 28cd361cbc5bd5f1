import contextlib
import functools

import numpy as np
import pytest

from tests import frameworks, reference
from tests.frameworks import (
    QUICKEST,
    compiled,
    constant,
    narrow,
    on_tensorflow,
    thinned,
    to_list,
    to_numpy,
)
from tests.frequency.state import refused, restore, snapshot, unchanged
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


@pytest.fixture
def kind(request):
    if request.param == "int64":
        request.getfixturevalue("wide")
    return request.param


# Without 64 bits unless a test asks for them, as JAX runs by default.
USUAL = "int32" if frameworks.NAME == "jax" else "int64"


def batch(rows, kind=USUAL):
    return [constant(column[rows]) for column in (EMBEDDINGS, KINDS[kind], Q)]


def assert_rows(outputs, rows, kind=USUAL):
    # Where shapes are fixed, the slots that hold nothing come last, with an infinite q.
    if frameworks.NAME == "jax":
        assert np.isposinf(to_numpy(outputs[2])[len(rows) :]).all()
        outputs = [to_numpy(output)[: len(rows)] for output in outputs]
    for got, want in zip(outputs, batch(rows, kind), strict=True):
        assert got.dtype == want.dtype and to_list(got) == to_list(want)


def learner(queue, mode=QUICKEST, **options):
    def learn(embeddings, ids, q):
        return queue(embeddings, ids, q, training=True)

    return compiled(learn, mode, queue, **options)


@pytest.mark.parametrize("mode", [QUICKEST, on_tensorflow("graph")])
@pytest.mark.parametrize(
    "kind", [*thinned(["int32", "int64"], 2), on_tensorflow("strings")], indirect=True
)
def test_holds_the_newest_candidates(kind, mode):
    learn, held = learner(CandidateQueue(5, 2), mode, unknown_axes=1), []
    for rows in ([], [0, 1], [2], [], [3, 4, 5], list(range(6, 13)), [13], [14]):
        assert_rows(learn(*batch(rows, kind)), rows + held, kind)
        held = (rows + held)[:5]


def test_warm_up_only_fills_and_evaluation_only_reads():
    queue = CandidateQueue(5, 2, warmup_steps=2)
    learn, read = (
        learner(queue),
        compiled(functools.partial(queue, training=False), QUICKEST, queue),
    )
    for row in (0, 1):
        with unchanged(queue):
            assert_rows(read(*batch([9])), [9])
        assert_rows(learn(*batch([row])), [row])
    with unchanged(queue):
        assert_rows(read(*batch([9])), [9, 1, 0])


def test_no_gradient_reaches_an_earlier_batch():
    queue, first, second = CandidateQueue(5, 2), batch([0]), batch([1])

    def both_steps(old, new):
        queue(old, *first[1:], training=True)
        # The second term keeps `old` in the graph, so that its gradient is 0 and not missing.
        return queue(new, *second[1:], training=True)[0] + 0 * old

    given = {"old": first[0], "new": second[0]}
    joined, gradients = frameworks.value_and_gradients(both_steps, given, given)
    assert joined[:2].tolist() == EMBEDDINGS[[1, 0]].tolist()
    assert gradients["old"].tolist() == [[0, 0]] and gradients["new"].tolist() == [[1, 1]]
    assert not queue.trainable_weights


@pytest.mark.parametrize("mode", [on_tensorflow("graph"), "xla"])
def test_unfilled_slots_never_count(mode):
    queue, layer = CandidateQueue(7, 2, warmup_steps=2), RetrievalLoss(NoPositiveSoftmax())

    def step(*inputs):
        embeddings, ids, q = queue(*inputs, training=True)
        return layer(inputs[0], embeddings, None, q, ids)

    step, held = compiled(step, mode, queue), []
    for index, rows in enumerate(np.arange(10).reshape(5, 2).tolist()):
        columns = rows + held if index >= 2 else rows
        expected = reference.row_losses(
            "no_positive", EMBEDDINGS[rows], EMBEDDINGS[columns], q=Q[columns]
        )
        assert float(step(*batch(rows))) == pytest.approx(expected.sum(), abs=1e-5)
        held = (rows + held)[:7]


@pytest.mark.parametrize("kind", ["int64", on_tensorflow("strings")], indirect=True)
def test_checkpoint_holds_it_whole(tmp_path, kind):
    first, second = (CandidateQueue(5, 2, warmup_steps=2) for _ in range(2))
    learner(first)(*batch([0, 1, 2], kind))
    restore(first, second, tmp_path)
    resume = learner(second)
    assert_rows(resume(*batch([3], kind)), [3], kind)
    assert_rows(resume(*batch([4], kind)), [4, 3, 0, 1, 2], kind)


def test_a_batch_that_overflowed_is_not_stored():
    queue = CandidateQueue(5, 2)
    with unchanged(queue):
        assert queue([[np.inf, 0.0]], [1], [0.5], training=True)[0][0, 0] == np.inf


def test_half_precision_embeddings_keep_a_tiny_q():
    queue, embeddings = CandidateQueue(5, 2), constant(np.ones([1, 2], np.float16))
    for _ in range(2):
        joined, _, q = queue(embeddings, [1], [1e-9], training=True)
    assert joined.dtype == embeddings.dtype
    np.testing.assert_allclose([x for x in to_list(q) if x != np.inf], [1e-9, 1e-9], 1e-6)


@pytest.mark.parametrize("mode", ["eager", pytest.param("graph", marks=pytest.mark.keras2)])
@pytest.mark.parametrize(
    ("held", "inputs", "message"),
    [
        (1, ([[0.0] * 3], [1], [0.5]), "`embeddings` has width .*3.*, but `embedding_dim` is 2"),
        (1, ([0.0] * 2, [1], [0.5]), r"`embeddings` must have shape \[N, D\]"),
        (1, ([[0.0] * 2], [1, 2], [0.5]), "`ids` has .*2.* entries, but there are .*1.* embed"),
        (1, ([[0.0] * 2], [1], [0.5] * 2), "`probabilities` has .*2.* entries"),
        (1, ([[0.0] * 2], [1], [80.0]), r"`probabilities` must hold probabilities in \(0, 1\]"),
        on_tensorflow(
            1, ([[0.0] * 2], ["a"], [0.5]), "`ids` holds strings, but this layer holds integer ids"
        ),
        on_tensorflow(
            "a", ([[0.0] * 2], [1], [0.5]), "`ids` holds integers, but this layer holds string ids"
        ),
        on_tensorflow(
            "a", ([[0.0] * 2], ["é" * 33], [0.5]), "66.* bytes, but `max_id_bytes` is 64"
        ),
        (2**40, ([[0.0] * 2], [1], [0.5]), "int32, which cannot hold all stored ids"),
    ],
)
def test_bad_call_leaves_the_state(mode, held, inputs, message):
    queue = CandidateQueue(5, 2)
    with frameworks.float64() if held == 2**40 else contextlib.nullcontext():
        queue([[1.0, 2.0]], [held], [0.5], training=True)
    with refused(message, queue):
        learner(queue, mode, unknown_axes=2)(*map(narrow, inputs))


@pytest.mark.backends("tensorflow", "jax")
def test_bad_call_under_xla_gives_nan_and_leaves_the_state():
    queue = CandidateQueue(5, 2)
    learn, (embeddings, ids, q) = learner(queue, "xla"), batch([0, 1])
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
