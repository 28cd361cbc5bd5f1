"""State that several threads of one process update."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.frequency.state import snapshot
from tfrs_logq.frequency import StreamingFrequency
from tfrs_logq.sampling import CandidateQueue, MixedNegatives

BATCHES = np.random.default_rng(0).integers(10, size=(100, 256))


@pytest.mark.slow
@pytest.mark.parametrize("way", ["map", pytest.param("python", marks=pytest.mark.keras2)])
def test_parallel_calls_lose_no_update_and_draw_afresh(way):
    alone, shared = (StreamingFrequency(1024, half_life=1e15) for _ in range(2))
    sampler, queue = MixedNegatives(shared, 16, catalogue=range(10)), CandidateQueue(128, 1)

    def step(ids):
        q = alone(ids, training=True)
        drawn, _ = sampler(ids, training=True)
        queue(q[:1, None], ids[:1], q[:1], training=True)
        # A second call that waits for the others must not block them.
        alone(drawn[:256], training=True)
        return drawn[256:]

    if way == "map":
        draws = list(tf.data.Dataset.from_tensor_slices(BATCHES).map(step, num_parallel_calls=8))
    else:
        with ThreadPoolExecutor(8) as pool:
            draws = list(pool.map(step, BATCHES))
    assert len({tuple(row.numpy()) for row in draws}) == len(BATCHES)
    for table, passes in ((alone, 2), (shared, 1)):
        assert snapshot(table)["draws"] == passes * BATCHES.size
        shares = np.bincount(BATCHES.ravel()) / BATCHES.size
        assert_allclose(table(np.arange(10), training=False), shares, 1e-6)
    assert snapshot(queue)["filled"] == len(BATCHES)


def test_a_call_that_fails_releases_the_lock():
    sampler = MixedNegatives(StreamingFrequency(8), 2, catalogue=[1, 2])
    data = tf.data.Dataset.from_tensors([1, 2]).repeat(8)
    with pytest.raises(tf.errors.InvalidArgumentError, match="is empty"):
        list(data.map(lambda ids: sampler(ids, training=False), num_parallel_calls=4))
    list(data.map(lambda ids: sampler(ids, training=True), num_parallel_calls=4))
    assert snapshot(sampler)["calls"] == 8
