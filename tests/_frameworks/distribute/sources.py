"""Steps of the stateful layers on two replicas, and what they must give."""

import collections

import numpy as np
import tensorflow as tf

from tests._frameworks.distribute.problem import distributed, on_replicas
from tfrs_logq import frequency, sampling

# Each step's two shards: even, uneven, and with an empty last one.
STEPS = (([1, 2], [2, 3]), ([1, 1, 4], [2]), ([3, 4], []))
COUNTS = {1: 4, 2: 3, 3: 2, 4: 1}
NUM_UNIFORM, QUEUE_SIZE, HALF_LIFE = 16, 5, 4


def solve(strategy, strings):
    """Each step's outputs on each local replica, and each local copy of all state."""

    def as_ids(ids):
        ids = tf.constant(ids, tf.int64)
        return tf.strings.as_string(ids) if strings else ids

    with strategy.scope():
        exact = frequency.ItemFrequency.from_counts(as_ids(list(COUNTS)), list(COUNTS.values()))
        streaming = frequency.StreamingFrequency(256, half_life=HALF_LIFE)
        sampler = sampling.MixedNegatives(exact, NUM_UNIFORM, cross_replica=True)
        whole = sampling.CandidateQueue(QUEUE_SIZE, 1)
        shared = sampling.CandidateQueue(QUEUE_SIZE, 1, cross_replica=True)

    def step(ids, embeddings):
        q = exact(ids)
        return {
            "streaming": streaming(ids, training=True),
            "mixed": sampler(ids),
            "whole": whole(embeddings, ids, q, training=True),
            "shared": shared(embeddings, ids, q, training=True),
        }

    def shard(ids):
        return as_ids(ids), tf.constant(ids, tf.float32)[:, None]

    run = on_replicas(strategy, step)
    outputs = [run(*distributed(strategy, lambda r, s=shards: shard(s[r]))) for shards in STEPS]
    variables = [
        getattr(layer, f"_{name}")
        for layer in (exact, streaming, sampler, whole, shared)
        for name in layer._state_names
    ]
    copies = [[copy.numpy() for copy in strategy.experimental_local_results(v)] for v in variables]
    return outputs, list(zip(*copies, strict=True))


def check(outputs, states):
    for first, second in zip(*states, strict=True):
        np.testing.assert_array_equal(first, second)

    def p(ids):
        return np.array([COUNTS[int(i)] / 10 for i in ids])

    def check_queue(output, expected):
        embeddings, ids, q = output
        assert [int(i) for i in ids] == embeddings[:, 0].tolist() == expected
        np.testing.assert_allclose(q, p(expected), 1e-6)

    counts, held, draws = collections.Counter(), [], set()
    for shards, results in zip(STEPS, outputs, strict=True):
        batch = shards[0] + shards[1]
        counts = collections.Counter(
            {i: c / 2 ** (len(batch) / HALF_LIFE) for i, c in counts.items()}
        )
        counts.update(batch)
        for replica, (own, result) in enumerate(zip(shards, results, strict=True)):
            expected = [counts[i] / counts.total() for i in own]
            np.testing.assert_allclose(result["streaming"], expected, 1e-6)
            ids, q = result["mixed"]
            assert [int(i) for i in ids[: len(own)]] == own
            draws.add(tuple(ids[len(own) :]))
            others, uniform = len(batch) - 1, 2 * NUM_UNIFORM
            np.testing.assert_allclose(
                q, (others * p(ids) + uniform / 4) / (others + uniform), 1e-6
            )
            check_queue(result["whole"], own + held)
            check_queue(result["shared"], own + held[replica::2])
        held = (batch + held)[:QUEUE_SIZE]
    assert len(draws) == 2 * len(STEPS), "every replica and step must draw afresh"
