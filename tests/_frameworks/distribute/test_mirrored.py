"""Two replicas in one process against the reference on the whole batch."""

import numpy as np
import pytest
import tensorflow as tf

from tests._frameworks.distribute import problem, sources
from tests._frameworks.distribute.problem import Case, distributed, on_replicas
from tests.workflows import sampled
from tfrs_logq import frequency, layers, sampling

KERAS_2_CASES = (
    Case("logq", "sum", strings=True, merge=True),
    Case("refined", "none"),
    Case("bilateral", "sum_over_batch_size", masked=True),
    Case("no_positive", "sum", remove_hits=True, in_batch=False, per_query=True),
)
KERAS_3_CASES = (Case("refined", "mean_with_sample_weight"), Case("logq", "mean"))


@pytest.mark.parametrize(
    "case",
    [
        *(pytest.param(case, marks=pytest.mark.keras2) for case in KERAS_2_CASES),
        *(pytest.param(case, marks=pytest.mark.keras3) for case in KERAS_3_CASES),
    ],
    ids=str,
)
def test_loss_and_gradients(strategy, case):
    problem.check(case, problem.solve(strategy, case))


@pytest.mark.parametrize(("cross_replica", "expected"), [(True, 16.636), (False, 11.090)])
def test_global_batch_of_eight(strategy, cross_replica, expected):
    from tfrs_logq import tasks

    with strategy.scope():
        task = tasks.Retrieval(cross_replica=cross_replica)
    values = strategy.run(lambda: task(tf.zeros([4, 3]), tf.zeros([4, 3])))
    assert float(strategy.reduce("SUM", values, None)) == pytest.approx(expected, abs=5e-4)


def test_mask_must_cover_the_gathered_columns(strategy):
    layer = layers.RetrievalLoss(cross_replica=True)
    zeros, mask = tf.zeros([2, 3]), tf.ones([2, 2], tf.bool)
    with pytest.raises(ValueError, match=r"`score_mask` has shape \[2, 2\].*\[2, 4\]"):
        strategy.run(lambda: layer(zeros, zeros, score_mask=mask))


@pytest.mark.parametrize(
    "strings",
    [pytest.param(False, marks=pytest.mark.keras2), pytest.param(True, marks=pytest.mark.keras3)],
)
def test_sources_and_their_state(strategy, strings):
    sources.check(*sources.solve(strategy, strings))


def test_state_made_outside_the_scope_is_updated_once(strategy):
    streaming, queue = frequency.StreamingFrequency(64), sampling.CandidateQueue(8, 1)

    def step(ids):
        return queue(tf.ones([2, 1]), ids, streaming(ids, training=True), training=True)

    shards = distributed(strategy, lambda replica: tf.constant([[1, 1], [1, 2]][replica]))
    on_replicas(strategy, step)(shards)
    _, ids, q = queue([[0.0]], [9], [1.0], training=False)
    assert ids.numpy().tolist() == [9, 1, 1, 1, 2]
    np.testing.assert_allclose(q, [1, 0.75, 0.75, 0.75, 0.25])


def test_adapt_reaches_every_replica(strategy):
    with strategy.scope():
        layer = frequency.ItemFrequency.from_counts([1], [1])
    run = on_replicas(strategy, lambda: layer(tf.constant([1, 2])))
    np.testing.assert_allclose(run(), [[1, 0.5]] * 2)
    layer.adapt([1, 2, 2, 3])
    np.testing.assert_allclose(run(), [[0.25, 0.5]] * 2)


def test_replicas_that_xla_compiles_apart_each_keep_their_own_state(strategy):
    with strategy.scope():
        streaming = frequency.StreamingFrequency(64, half_life=8)
        sampler = sampling.MixedNegatives(streaming, 16, catalogue=range(9), seed=0)
        queue = sampling.CandidateQueue(4, 1)

    @tf.function(jit_compile=True, autograph=False)
    def compiled(ids):
        drawn, _ = sampler(ids, training=True)
        q = streaming(ids, training=False)
        return drawn[4:], q, queue(tf.ones([4, 1]), ids, q, training=True)[1][4:]

    @tf.function(autograph=False)
    def step(shards):
        return strategy.experimental_local_results(strategy.run(lambda x: compiled(x), (shards,)))

    steps = [[1, 1, 1, 2], [3, 3, 4, 4]], [[1, 2, 2, 2], [3, 3, 3, 3]]
    results = [step(distributed(strategy, lambda r, s=s: tf.constant(s[r]))) for s in steps]
    assert len({tuple(drawn.numpy()) for result in results for drawn, _, _ in result}) == 4
    # A global batch is one half-life, so the first step's draws count half.
    shares = np.array([[2.5, 3.5, 3.5, 3.5], [5, 5, 5, 5]]) / 6
    for (_, q, queued), share, first in zip(results[1], shares, steps[0], strict=True):
        np.testing.assert_allclose(q, share, 1e-6)
        assert queued.numpy().tolist() == first


@pytest.mark.slow
def test_sampled_softmax_and_a_variable_of_its_loss(strategy):
    with strategy.scope():
        model = sampled.filled(cross_replica=True)

    def step(shard):
        with tf.GradientTape() as tape:
            outputs = model(shard)
        return {**outputs, "slope": tape.gradient(outputs["featured"], model.featured._loss.scale)}

    shards = distributed(strategy, lambda replica: sampled.batch([slice(5), slice(5, 9)][replica]))
    results, expected = on_replicas(strategy, step)(shards), sampled.expected()
    for name, value in {**expected, "slope": expected["featured"] / sampled.SCALE}.items():
        np.testing.assert_allclose(sum(r[name] for r in results), value, 1e-5, err_msg=name)
