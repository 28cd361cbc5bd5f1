"""With the embeddings fixed, the mean of Z_i over many steps is the full softmax's denominator."""

import functools

import numpy as np

from tests.frameworks import QUICKEST, compiled, constant, gather, to_numpy
from tfrs_logq.frequency import ItemFrequency, StreamingFrequency
from tfrs_logq.layers import RetrievalLoss
from tfrs_logq.losses import NoPositiveSoftmax
from tfrs_logq.sampling import CandidateQueue, MixedNegatives

COUNTS = np.array([40, 20, 12, 8, 6, 5, 5, 4])
P = COUNTS / COUNTS.sum()
# Popular items score higher, as in a trained model.
ITEMS = np.float32(np.linspace([2, -1], [0, 1], 8))
QUERY = np.float32([0.5, -0.5])
EXP_SCORES = np.exp(np.float64(ITEMS) @ QUERY)
B, M, STEPS, BLOCK = 4, 3, 400, 10


@functools.cache
def row_losses(**options):
    layer = RetrievalLoss(
        NoPositiveSoftmax(reduction="none"), remove_accidental_hits=True, **options
    )
    queries = np.tile(QUERY, (B, 1))
    return compiled(lambda c, q, ids: layer(queries, c, None, q, ids), "graph", unknown_axes=1)


def z_scores(layer, source, wrong_q, **options):
    """How many standard errors the mean Z_i is off, with the source's q and with `wrong_q`."""
    batches = np.random.default_rng(1).choice(len(P), (STEPS, B), p=P)
    sample, losses = compiled(source, "graph", layer), row_losses(**options)
    errors = []
    for batch in batches:
        candidates, ids, q = sample(constant(batch))
        wrong = np.float32(wrong_q(to_numpy(ids), to_numpy(q)))
        rows = np.array([to_numpy(losses(candidates, given, ids)) for given in (q, wrong)])
        # The loss is log Z_i - s_ii, and exactly 0 where every negative was a hit.
        z = np.where(rows == 0, 0, np.exp(rows) * EXP_SCORES[batch])
        errors.append((z - (EXP_SCORES.sum() - EXP_SCORES[batch])).mean(1))
    # A queue ties neighbouring steps together, but blocks of them are all but independent.
    blocks = np.reshape(errors, (-1, BLOCK, 2)).mean(1)
    return blocks.mean(0) / blocks.std(0, ddof=1) * np.sqrt(len(blocks))


def assert_only_right_q_passes(*arguments, **options):
    right, wrong = np.abs(z_scores(*arguments, **options))
    assert right < 3 and wrong > 5


def exact():
    return ItemFrequency.from_counts(range(len(P)), COUNTS)


def embedded(ids, q):
    return gather(ITEMS, ids), ids, q


def test_in_batch():
    frequency = exact()
    assert_only_right_q_passes(
        frequency,
        lambda batch: embedded(batch, frequency(batch)),
        lambda ids, _: np.full(B, 1 / len(P)),
    )


def test_in_batch_with_streaming_frequency():
    frequency = StreamingFrequency(256)
    learn = compiled(lambda ids: frequency(ids, training=True), QUICKEST, frequency)
    learn(np.random.default_rng(2).choice(len(P), 50_000, p=P))
    assert_only_right_q_passes(
        frequency,
        lambda batch: embedded(batch, frequency(batch, training=True)),
        lambda _, q: 1 - (1 - q) ** B,  # the chance per batch
    )


def test_mixed():
    sampler = MixedNegatives(exact(), M, seed=0)
    assert_only_right_q_passes(
        sampler, lambda batch: embedded(*sampler(batch)), lambda ids, _: P[ids]
    )


def test_uniform():
    sampler = MixedNegatives(exact(), M, seed=0, mode="uniform")
    assert_only_right_q_passes(
        sampler,
        lambda batch: embedded(*sampler(batch)),
        lambda ids, _: P[ids],
        in_batch_negatives=False,
    )


def test_queue():
    frequency, queue = exact(), CandidateQueue(6, 2)
    assert_only_right_q_passes(
        queue,
        lambda batch: queue(*embedded(batch, frequency(batch)), training=True),
        lambda _, q: np.append(q[:B], np.ones(len(q) - B)),  # the queue left uncorrected
    )
