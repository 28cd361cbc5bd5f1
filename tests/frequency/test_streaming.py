import functools

import numpy as np
import pytest

from tests import frameworks
from tests.frameworks import (
    QUICKEST,
    compiled,
    constant,
    on_tensorflow,
    result,
    tf,
    to_numpy,
)
from tests.frequency.state import refused, restore, snapshot, unchanged
from tfrs_logq.frequency import StreamingFrequency

BATCHES = np.random.default_rng(0).zipf(1.5, (6, 16)) % 20


def learner(layer, mode="graph"):
    return compiled(lambda ids: layer(ids, training=True), mode, layer)


def once(layer, ids, training):
    return to_numpy(compiled(lambda: layer(ids, training=training), QUICKEST, layer)())


def decayed_shares(batches, half_life):
    """After each batch, its ids' shares of all draws so far, weighted by age."""
    ids, ages = np.zeros(0), np.zeros(0)
    for batch in batches:
        ids, ages = np.append(ids, batch), np.append(ages + len(batch), np.zeros(len(batch)))
        weights = 0.5 ** (ages / half_life)
        yield np.array([weights[ids == i].sum() for i in batch]) / weights.sum()


@pytest.mark.usefixtures("wide")
@pytest.mark.parametrize("mode", [QUICKEST, *map(on_tensorflow, ["graph", "xla", "strings"])])
def test_equals_decayed_counts_from_the_first_batch(mode):
    layer = StreamingFrequency(1024, half_life=24)
    learn = learner(layer, "graph" if mode == "strings" else mode)
    read = compiled(lambda ids: layer(ids, training=False), QUICKEST, layer)
    for batch, expected in zip(BATCHES, decayed_shares(BATCHES, 24), strict=True):
        # In float64 these integers would all be one id.
        ids = constant(["é" * i for i in batch] if mode == "strings" else batch + 2**62)
        np.testing.assert_allclose(learn(ids), expected, 1e-6)
        np.testing.assert_allclose(read(ids), expected, 1e-6)


def test_reading_changes_nothing():
    layer = StreamingFrequency(64)
    once(layer, [[1, 1], [1, 2]], True)
    with unchanged(layer):
        assert once(layer, [[2], [1], [9]], False).tolist() == [[0.25], [0.75], [0.125]]
        layer.trainable = False
        assert once(layer, [2], True).tolist() == [0.25]


@pytest.mark.parametrize("item", [7, on_tensorflow("a")])
def test_an_empty_batch_changes_nothing(item):
    layer = StreamingFrequency(64)
    for _ in range(2):
        with unchanged(layer):
            assert once(layer, [], True).shape == (0,)
        assert once(layer, [item], True).tolist() == [1]


def test_default_accuracy_before_and_after_a_shift():
    random = np.random.default_rng(0)
    p = 1 / np.arange(1, 100_001)
    p /= p.sum()
    layer = StreamingFrequency()
    learn, memory = learner(layer), [value.nbytes for value in snapshot(layer).values()]
    read = functools.partial(layer, training=False)
    # The tests' unoptimised JAX takes seconds for a round.
    for _ in range(1 if frameworks.NAME == "jax" else 2):
        items = random.permutation(len(p))
        *batches, fresh = random.choice(len(p), (301, 4096), p=p)
        for ranks in batches:
            learn(items[ranks])
        errors = np.abs(np.log(result(read, items[fresh]) / p[fresh]))
        assert np.median(errors) < 0.15
        # These items are in every batch, where the steps between hits say nothing.
        np.testing.assert_allclose(result(read, items[:10]), p[:10], 0.1)
    assert [value.nbytes for value in snapshot(layer).values()] == memory


def test_several_hashes_undo_collisions():
    # Multiples of the table size, which a weak hash would put in one bucket.
    ids = np.arange(256) * 1024

    def overcounted(num_hashes):
        counts = to_numpy(learner(StreamingFrequency(1024, num_hashes), QUICKEST)(ids)) * 256
        assert counts.min() == 1
        return np.mean(counts > 1)

    # One hash collides with probability 1 - exp(-1 / 4) = 0.22, and all of four with 0.002.
    assert 0.1 < overcounted(1) < 0.35
    assert overcounted(4) < 0.02


@pytest.mark.backends("tensorflow")
def test_a_step_makes_no_tensor_of_the_tables_size():
    layer = StreamingFrequency(10_000)
    learn = tf.function(lambda ids: layer(ids, training=True), autograph=False)
    step = learn.get_concrete_function(tf.zeros([8], tf.int64))
    sizes = [
        tensor.shape.num_elements() or 0
        for operation in step.graph.get_operations()
        for tensor in operation.outputs
    ]
    assert max(sizes) == 8 * 4


@pytest.mark.parametrize("draws", [2**31 - 20, 2**53 + 1])
def test_right_after_very_many_draws(draws):
    layer = StreamingFrequency(1024, half_life=24)
    learn = learner(layer, QUICKEST)
    learn(np.resize([1, 2, 777], 16))
    # Moving the clock on by this much leaves nothing of the first batch.
    layer.load_own_variables({**snapshot(layer), "draws": draws, "total": 0.0})
    for batch, expected in zip(BATCHES, decayed_shares(BATCHES, 24), strict=True):
        np.testing.assert_allclose(learn(batch), expected, 1e-6)
    assert snapshot(layer)["draws"] == draws + BATCHES.size


@pytest.mark.usefixtures("wide")
def test_one_draw_still_counts_beside_billions():
    layer = StreamingFrequency(64, half_life=1e30, dtype="float64")
    learn = learner(layer, QUICKEST)
    learn(np.array([1]))
    state = snapshot(layer)
    layer.load_own_variables({**state, "counts": state["counts"] * 2**32, "total": 2.0**32})
    expected = np.array([2**32 + 1, 1]) / (2**32 + 2)
    np.testing.assert_allclose(learn(np.array([1, 2])), expected, 1e-14)


def test_checkpoint_resumes_exactly(tmp_path):
    first, second = (StreamingFrequency(16, half_life=24) for _ in range(2))
    learn, resume = learner(first, QUICKEST), learner(second, QUICKEST)
    for batch in BATCHES[:3]:
        learn(batch)
    restore(first, second, tmp_path)
    for batch in BATCHES[3:]:
        np.testing.assert_array_equal(learn(batch), resume(batch))
    np.testing.assert_equal(snapshot(first), snapshot(second))


def test_reading_before_any_training():
    with refused("StreamingFrequency is empty. Call it with `training=True`"):
        StreamingFrequency(8)([1], training=False)


@pytest.mark.parametrize("mode", ["eager", on_tensorflow("graph")])
@pytest.mark.parametrize(
    ("ids", "arguments", "message"),
    [
        ([1], {}, "needs `training=True` or `training=False`, got None"),
        ([1.5], {"training": True}, "`ids` must hold integers or strings, got float32"),
        on_tensorflow(
            ["a"], {"training": True}, "`ids` holds strings, but this layer holds integer ids"
        ),
    ],
)
def test_bad_call_leaves_the_state(mode, ids, arguments, message):
    layer = StreamingFrequency(8)
    once(layer, [1, 2], True)
    call = compiled(lambda ids: layer(ids, **arguments), mode)
    with refused(message, layer):
        call(constant(ids))


@pytest.mark.backends("tensorflow")
def test_bad_call_under_xla_gives_nan_and_leaves_the_state():
    layer = StreamingFrequency(8)
    layer(["a"], training=True)
    with unchanged(layer):
        assert np.isnan(learner(layer, "xla")(constant([1, 2]))).all()


@pytest.mark.parametrize("name", ["num_buckets", "num_hashes", "half_life"])
@pytest.mark.parametrize("value", [0, -1, np.nan, None])
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=f"`{name}` must be .*, got {value}"):
        StreamingFrequency(**{name: value})
