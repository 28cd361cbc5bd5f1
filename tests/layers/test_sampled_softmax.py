"""`SampledSoftmax` on TensorFlow. `backends/` has what holds on every back end."""

import warnings

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import reference
from tests.problems import make_loss
from tests.sampled_cases import (
    COUNTS,
    HISTORY,
    ITEMS,
    NEGATIVES,
    PADDED,
    TABLE,
    Case,
    build,
    frequency,
)
from tests.workflows import toy
from tfrs_logq import metrics
from tfrs_logq.frequency import StreamingFrequency
from tfrs_logq.layers import RetrievalLoss, SampledSoftmax

keras = tf.keras


@pytest.mark.parametrize("negatives", NEGATIVES)
@pytest.mark.parametrize("layout", ["sequence", "several"])
def test_it_equals_the_parts_composed_by_hand(layout, negatives):
    case, loss = Case(layout, negatives), make_loss("bilateral", reduction="sum_over_batch_size")
    by_hand = RetrievalLoss(
        loss, temperature=0.8, remove_accidental_hits=True, in_batch_negatives=case.in_batch
    )(
        case.flat(case.queries),
        TABLE[case.drawn],
        case.row_weights,
        case.q,
        case.drawn,
        query_ids=case.query_ids,
        exclude_ids=case.exclude,
    )
    assert_allclose(case.run(build(negatives, loss))[0], by_hand)


@pytest.mark.parametrize(
    ("layout", "negatives", "loss", "jit_compile"),
    [
        pytest.param("several", "mixed", "logq", False, marks=pytest.mark.keras2),
        pytest.param("several", "all", "bilateral", True, marks=pytest.mark.keras2),
        pytest.param("sequence", "mixed", "refined", True, marks=pytest.mark.keras3),
        pytest.param("heads", "batch", "no_positive", True, marks=pytest.mark.keras3),
    ],
)
def test_compiled_and_by_row(layout, negatives, loss, jit_compile):
    case = Case(layout, negatives)
    case.check(loss, case.run(build(negatives, make_loss(loss, reduction="none")), jit_compile))


@pytest.mark.parametrize("layout", ["sequence", "several"])
@pytest.mark.parametrize("as_lists", [False, True])
def test_ragged_strings(layout, as_lists):
    case, names = Case(layout, "all"), np.array(list("-abcdefg"))
    lookup = keras.layers.StringLookup(vocabulary=list(names[1:]))
    table = toy.embedding(TABLE, dtype="float64")
    layer = build(
        "all",
        make_loss("logq", reduction="none"),
        lambda ids: table(lookup(ids)),
        frequency=frequency(names[1:]),
        padding_id=None,
    )

    def ragged(values, real=PADDED > 0):
        return tf.ragged.boolean_mask(values, real)

    queries, weights = case.queries, case.weights
    if layout == "sequence":
        queries, weights = ragged(queries), ragged(weights)
    ids, history = ragged(names[PADDED]), ragged(names[HISTORY], HISTORY > 0)
    if as_lists:
        ids, history = ids.to_list(), history.to_list()
    value = layer(queries, ids, sample_weight=weights, exclude_ids=history)
    assert value.row_lengths().numpy().tolist() == [2, 2, 0, 3]
    assert_allclose(value.values, case.expected("logq")[case.places])


@pytest.mark.parametrize("negatives", NEGATIVES)
def test_the_tower_sees_each_id_once_and_no_padding(negatives):
    seen = []

    def tower(ids):
        seen.append(ids.numpy().tolist())
        return tf.gather(TABLE, ids)

    catalogue = None if negatives == "batch" else np.arange(8)
    build(negatives, tower=tower, catalogue=catalogue)(np.ones((4, 3, 3)), PADDED)
    (ids,) = seen
    assert 0 not in ids and len(ids) == len(set(ids)) and {1, 2, 3, 5, 6} <= set(ids)


@pytest.mark.parametrize("loss", ["logq", "refined"])
def test_a_catalogue_that_lists_the_padding_id_still_gives_the_exact_softmax(loss):
    queries, ids = np.ones((2, 3)), [1, 4]
    layer = build("all", make_loss(loss), catalogue=range(8), frequency=None, temperature=None)
    exact = tf.nn.sparse_softmax_cross_entropy_with_logits([0, 3], queries @ TABLE[1:].T)
    assert_allclose(layer(queries, ids), np.sum(exact))


def test_no_frequency_means_no_correction():
    queries, ids = np.ones((3, 3)), np.array([1, 4, 1])
    expected = reference.row_losses("logq", queries, TABLE[ids], ids=ids, remove_hits=True)
    assert_allclose(build(frequency=None, temperature=None)(queries, ids), expected.sum())


@pytest.mark.parametrize("negatives", ["batch", "mixed", "uniform"])
def test_the_towers_gradient_is_sparse(negatives):
    layer = build(negatives)
    with tf.GradientTape() as tape:
        loss = layer(Case("sequence", negatives).queries, PADDED)
    (gradient,) = tape.gradient(loss, layer.trainable_weights)
    assert isinstance(gradient, tf.IndexedSlices)
    assert len(gradient.indices) == len(set(gradient.indices.numpy()))


@pytest.mark.parametrize("negatives", NEGATIVES)
@pytest.mark.parametrize("layout", ["sequence", "several"])
@pytest.mark.parametrize("reduction", ["sum", "sum_over_batch_size"])
def test_nothing_but_padding_gives_zeros(layout, negatives, reduction):
    case = Case(layout, negatives)
    case.ids = 0 * case.ids
    for result in case.run(build(negatives, make_loss("bilateral", reduction=reduction))):
        np.testing.assert_array_equal(tf.convert_to_tensor(result), 0)


@pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=pytest.mark.keras3)])
def test_a_streaming_table_counts_real_items_in_training_only(jit_compile):
    counts = StreamingFrequency(num_buckets=64, half_life=1e12)
    layer = build(frequency=counts)
    call = tf.function(layer, jit_compile=True) if jit_compile else layer
    call(tf.ones([4, 3, 3], tf.float64), tf.constant(PADDED), training=True)
    layer(np.ones((2, 3)), [7, 7], training=False)
    assert_allclose(counts([1, 2, 3, 5, 6], training=False), np.array([2, 1, 1, 2, 1]) / 7, 1e-6)


@pytest.mark.parametrize(("negatives", "loss"), [("batch", "bilateral"), ("all", "logq")])
def test_several_positives_across_replicas(negatives, loss, strategy):
    case = Case("several", negatives)
    with strategy.scope():
        layer = build(negatives, make_loss(loss), cross_replica=True)
    assert layer.get_config()["cross_replica"]
    shards = strategy.experimental_distribute_values_from_function(
        lambda context: [
            tf.split(whole, 2)[context.replica_id_in_sync_group]
            for whole in (case.queries, case.ids, case.weights, HISTORY)
        ]
    )
    values = tf.function(lambda: strategy.run(lambda shard: layer(*shard), (shards,)))()
    assert_allclose(strategy.reduce("SUM", values, None), case.expected(loss).sum())


@pytest.mark.keras3
def test_boolean_weights_under_xla():
    case, layer = Case("sequence", "batch"), build()
    case.weights, case.row_weights = PADDED > 2, PADDED[case.places] > 2
    case.check("logq", case.run(layer, jit_compile=True))


def test_in_a_tfrs_model():
    import tensorflow_recommenders as tfrs

    class Model(tfrs.Model):
        def compute_loss(self, batch, training=False):
            return self.softmax(batch["query"], batch["ids"], None, batch["seen"], training)

    case, model, tower = Case("several", "batch"), Model(), toy.embedding(TABLE)
    model.softmax, case.row_weights = build(tower=tower), 1
    model.compile(keras.optimizers.SGD(0.1))
    model.fit({"query": case.queries, "ids": PADDED, "seen": HISTORY}, shuffle=False, verbose=0)
    slope = toy.gradient(lambda table: case.expected("logq", table=table).sum(), TABLE)
    assert_allclose(tower.get_weights()[0], TABLE - 0.1 * slope, atol=1e-5)


def test_metrics_see_only_real_rows():
    case, mean = Case("several", "batch"), metrics.MeanLoss(dtype="float64")
    radius, by_hand = (metrics.RobustnessRadius(dtype="float64") for _ in range(2))
    case.run(build(loss_metrics=[mean, radius]))
    assert_allclose(mean.result(), case.expected("logq").sum() / case.row_weights.sum())
    RetrievalLoss(temperature=0.8, remove_accidental_hits=True, loss_metrics=[by_hand])(
        case.flat(case.queries),
        TABLE[case.drawn],
        case.row_weights,
        case.q,
        case.drawn,
        exclude_ids=case.exclude,
    )
    assert_allclose(radius.result(), by_hand.result())


class NextItem(keras.Model):
    """Shares its masked embedding with a feature tower that has dropout and a regulariser."""

    def __init__(self, rate=0.0):
        super().__init__()
        self.items = toy.embedding(TABLE, mask_zero=True)
        self.dense = keras.layers.Dense(
            3,
            use_bias=False,
            kernel_initializer="identity",
            kernel_regularizer=keras.regularizers.L2(0.5),
        )
        tower = keras.Sequential([self.items, self.dense, keras.layers.Dropout(rate)])
        self.softmax = SampledSoftmax(tower, frequency(), padding_id=0, temperature=0.8)

    def call(self, batch, training=None):
        queries = self.items(batch["seen"])
        self.add_loss(self.softmax(queries, batch["next"], training=training))
        return queries


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_with_a_shared_masked_tower(jit_compile):
    seen, real = np.roll(PADDED, 1, 0) + (np.roll(PADDED, 1, 0) == 0) * (PADDED > 0), PADDED > 0
    model, ids = NextItem(), PADDED[real]
    model.compile(keras.optimizers.SGD(0.1), jit_compile=jit_compile)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        history = model.fit(
            tf.data.Dataset.from_tensors({"seen": seen, "next": PADDED}), shuffle=False, verbose=0
        )

    def loss(table):
        options = {"q": COUNTS[ids - 1] / 30, "ids": ids, "remove_hits": True, "temperature": 0.8}
        return reference.row_losses("logq", table[seen[real]], table[ids], **options).sum()

    assert len(model.trainable_weights) == 2
    assert_allclose(history.history["loss"], [loss(TABLE) + 0.5 * 3], rtol=1e-5)
    assert_allclose(
        model.items.get_weights()[0], TABLE - 0.1 * toy.gradient(loss, TABLE), atol=1e-5
    )


def test_training_reaches_the_towers_dropout():
    layer = NextItem(rate=0.5).softmax
    values = [float(layer(tf.ones([7, 3]), ITEMS, training=t)) for t in (False, False, True)]
    assert values[0] == values[1] != values[2]


@pytest.mark.parametrize(
    ("queries", "ids", "others", "message"),
    [
        ((2, 3), np.ones((2, 2, 2), int), {}, "`item_ids` must have shape"),
        ((2, 3), 1, {}, "`item_ids` must have shape"),
        ((2, 3), [1, 2, 3], {}, "`item_ids` has 3 entries, but there are 2 queries"),
        ((2, 4, 3), [[1, 2], [3, 4]], {}, r"sizes \[2, 4\], but `item_ids` has shape \[2, 2\]"),
        ((2, 2, 3), [[1, 2], [3]], {}, "both must be dense or both ragged"),
        ((2, 4), [1, 2], {}, "`item_tower` has width 3, but `query_embeddings` has width 4"),
        ((2, 3), ["1", "2"], {}, "`padding_id` is 0, but `item_ids` holds string"),
        ((2, 3), [1, 2], {"sample_weight": [1.0] * 3}, "`sample_weight` has 3 entries"),
        ((2, 3), [[1, 2]] * 2, {"sample_weight": np.ones((2, 3))}, "`sample_weight` starts with"),
        ((2, 3), [1, 2], {"exclude_ids": [[1]]}, "`exclude_ids` has 1 rows for 2 queries"),
    ],
)
def test_bad_calls(queries, ids, others, message):
    with pytest.raises(ValueError, match=message):
        build()(np.ones(queries), ids, **others)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"negatives": "full"}, "`negatives` must be one of"),
        ({"negatives": "uniform"}, "`num_uniform` must be a positive integer"),
        ({"num_uniform": 4}, "`num_uniform` must be None"),
        ({"negatives": "all", "frequency": None}, "`catalogue` is None"),
        (
            {"negatives": "uniform", "num_uniform": 4, "frequency": StreamingFrequency(8)},
            "`catalogue` is None",
        ),
        ({"negatives": "mixed", "num_uniform": 4, "frequency": None}, "`frequency` is None"),
        ({"loss": keras.losses.Hinge()}, "`loss` must be an instance"),
        ({"padding_id": 0.5}, "`padding_id` must be"),
        ({"item_tower": TABLE}, "`item_tower` must be"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        SampledSoftmax(**{"item_tower": toy.embedding(TABLE), "frequency": frequency(), **settings})
