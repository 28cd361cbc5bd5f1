"""One global batch, cut into two shards, and what the reference makes of it whole."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tests import reference
from tfrs_logq import layers, losses

ROWS = 6
# Rows on the first replica: even shards, uneven ones, and an empty last one.
CUTS = (3, 4, 6)
_random = np.random.default_rng(0)
# The positives, then one extra candidate for each replica.
CANDIDATES = _random.normal(size=(ROWS + 2, 3))
QUERIES = _random.normal(size=(ROWS, 3))
Q = _random.uniform(0.05, 0.5, ROWS + 2)
WEIGHTS = _random.uniform(0.5, 2, ROWS)
NEGATIVES = _random.normal(size=(ROWS, 2, 3))
# Items and queries repeat across every cut.
IDS = np.array([0, 1, 2, 1, 0, 3, 2, 4])
CANDIDATES = CANDIDATES[IDS]
QUERY_IDS = np.array([7, 8, 9, 9, 7, 7])
MASK = _random.random((ROWS, ROWS + 2)) < 0.7
MASK[range(ROWS), range(ROWS)] = [True, True, True, True, False, True]
_BILATERAL = {"t1": 0.5, "t2": 0.7, "w": 1.2}


class Case(NamedTuple):
    loss: str
    reduction: str = "sum"
    strings: bool = False
    remove_hits: bool = False
    merge: bool = False
    masked: bool = False
    in_batch: bool = True
    per_query: bool = False

    def __str__(self):
        defaults = self._field_defaults
        changed = [name for name in self._fields[2:] if getattr(self, name) != defaults[name]]
        return "-".join([*self[:2], *changed])


def make_loss(name, **arguments):
    if name == "bilateral":
        return losses.BilateralSoftmax(*_BILATERAL.values(), **arguments)
    kinds = losses.LogQSoftmax, losses.NoPositiveSoftmax, losses.RefinedSoftmax
    return kinds[reference.LOSSES.index(name)](**arguments)


def row_losses(name, queries, candidates, **options):
    settings = _BILATERAL if name == "bilateral" else {}
    return reference.row_losses(name, queries, candidates, **settings, **options)


def reduced(rows, weights, reduction):
    divisors = {"sum": 1, "none": 1, "mean_with_sample_weight": weights.sum()}
    return rows * weights / divisors.get(reduction, len(rows))


def gradient(function, point):
    directions = np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([reference.slope(function, point, d) for d in directions], point.shape)


def _parts(cut, replica):
    rows = np.split(np.arange(ROWS), [cut])[replica]
    return rows, np.append(rows, ROWS + replica)


def _shard(case, cut, replica):
    rows, columns = _parts(cut, replica)
    as_ids = (lambda ids: tf.strings.as_string(ids)) if case.strings else tf.constant
    shard = {
        "query_embeddings": tf.constant(QUERIES[rows], tf.float32),
        "candidate_embeddings": tf.constant(CANDIDATES[columns], tf.float32),
        "sample_weight": tf.constant(WEIGHTS[rows]),
        "candidate_sampling_probability": tf.constant(Q[columns]),
        "candidate_ids": as_ids(IDS[columns] + 2**60),
        "query_ids": as_ids(QUERY_IDS[rows]),
    }
    if case.masked:
        shard["score_mask"] = tf.constant(MASK[rows])
    if case.per_query:
        shard["negative_embeddings"] = tf.constant(NEGATIVES[rows], tf.float32)
    return shard


def distributed(strategy, make):
    """`make(replica)` for each local replica."""
    return strategy.experimental_distribute_values_from_function(
        lambda context: make(context.replica_id_in_sync_group)
    )


def on_replicas(strategy, step):
    """`step`, traced once for shards of any length. It returns NumPy results, one per replica."""

    def run(*arguments):
        return strategy.experimental_local_results(strategy.run(step, arguments))

    def any_length(value):
        if isinstance(value, tf.Tensor):
            return tf.TensorSpec([None, *value.shape[1:]], value.dtype)
        return type(value._type_spec)(*map(any_length, value.values))

    traced = []

    def call(*arguments):
        if not traced:
            specs = tf.nest.map_structure(any_length, arguments)
            traced.append(tf.function(run, autograph=False).get_concrete_function(*specs))
        results = traced[0](*arguments)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), results)

    return call


def solve(strategy, case):
    """For each cut, each local replica's loss and gradients."""
    with strategy.scope():
        layer = layers.RetrievalLoss(
            make_loss(case.loss, reduction=case.reduction),
            temperature=0.8,
            remove_accidental_hits=case.remove_hits,
            merge_duplicates=case.merge,
            in_batch_negatives=case.in_batch,
            cross_replica=True,
        )

    def step(shard):
        shard = dict(shard)
        embeddings = [shard.pop("query_embeddings"), shard.pop("candidate_embeddings")]
        with tf.GradientTape() as tape:
            tape.watch(embeddings)
            value = layer(*embeddings, **shard)
        return value, *map(tf.convert_to_tensor, tape.gradient(value, embeddings))

    run = on_replicas(strategy, step)
    return [run(distributed(strategy, lambda r, cut=cut: _shard(case, cut, r))) for cut in CUTS]


def check(case, solutions):
    """Compares both replicas' `solve` with the reference on the whole batch."""

    def weighted(queries, candidates):
        rows = row_losses(
            case.loss,
            queries,
            candidates,
            temperature=0.8,
            q=Q,
            ids=IDS,
            query_ids=QUERY_IDS,
            remove_hits=case.remove_hits,
            mask=MASK if case.masked else None,
            in_batch=case.in_batch,
            negatives=NEGATIVES if case.per_query else None,
        )
        return reduced(rows, WEIGHTS, case.reduction)

    expected = weighted(QUERIES, CANDIDATES)
    by_query = gradient(lambda queries: weighted(queries, CANDIDATES).sum(), QUERIES)
    by_candidate = gradient(lambda candidates: weighted(QUERIES, candidates).sum(), CANDIDATES)
    for cut, solution in zip(CUTS, solutions, strict=True):
        assert len(solution) == 2
        for replica, results in enumerate(solution):
            rows, columns = _parts(cut, replica)
            value = expected[rows] if case.reduction == "none" else expected[rows].sum()
            wanted = value, by_query[rows], by_candidate[columns]
            for got, want in zip(results, wanted, strict=True):
                np.testing.assert_allclose(got, want, 2e-5, 2e-5, err_msg=f"{cut=} {replica=}")
