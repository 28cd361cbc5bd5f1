"""Calls that would train a wrong model raise, or give NaN where nothing can."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks
from tests.frameworks import constant, embedding, keras, result, to_numpy
from tfrs_logq import losses
from tfrs_logq.frequency import ItemFrequency, StreamingFrequency
from tfrs_logq.layers import IdEmbedding, RetrievalLoss, SampledSoftmax
from tfrs_logq.sampling import MixedNegatives

pytestmark = [pytest.mark.filterwarnings("error::UserWarning:tfrs_logq"), pytest.mark.both_keras]

IDS, ZEROS, TABLE = np.arange(64), np.zeros((64, 2), "float32"), np.zeros((200, 2))
UNKNOWN, FLAT = "does not know most of the ids.*same lookup", "same count.*every training row"


def skewed(ids=IDS):
    return ItemFrequency.from_counts(ids, np.arange(len(ids)) + 1)


def flat():
    return ItemFrequency.from_counts(IDS, [1] * 64)


def mixed(table):
    return SampledSoftmax(embedding(TABLE), table, negatives="mixed", num_uniform=4)


# From a table to a function of the queries, the ids and `training`.
ENTRY_POINTS = {
    "embeddings": lambda table: (
        lambda x, ids, **mode: RetrievalLoss(frequency=table)(x, x, candidate_ids=ids, **mode)
    ),
    "ids": lambda table: SampledSoftmax(embedding(TABLE), table),
    "mixed": mixed,
    "scores": lambda table: (
        lambda x, ids: losses.LogQSoftmax(frequency=table)(ids, x[:, :1] + x[:, 0])
    ),
    "stacked": lambda table: (
        lambda x, ids: losses.LogQSoftmax(frequency=table)(ids, x[:, None] + constant(ZEROS[:2]))
    ),
}


@pytest.mark.parametrize("name", ["embeddings", "ids", "mixed"])
def test_training_on_mostly_unknown_ids_raises_and_validation_does_not(name):
    call = ENTRY_POINTS[name](skewed())
    assert np.isfinite(to_numpy(call(ZEROS, IDS + 32, training=True)))
    assert np.isfinite(to_numpy(call(ZEROS, IDS + 100, training=False)))
    with pytest.raises(ValueError, match=UNKNOWN):
        call(ZEROS, IDS + 33, training=True)


@pytest.mark.parametrize("name", ["embeddings", "scores", "stacked"])
def test_a_gradient_shows_that_a_call_is_training(name):
    call = ENTRY_POINTS[name](skewed())
    arguments = {"x": constant(ZEROS), "ids": constant(IDS + 100)}
    if frameworks.NAME == "torch":
        with pytest.raises(ValueError, match=UNKNOWN):
            frameworks.value_and_gradients(call, arguments, ["x"])
    else:
        value, _ = frameworks.value_and_gradients(call, arguments, ["x"], mode="static_xla")
        assert np.isnan(value)
    with pytest.warns(UserWarning, match=UNKNOWN):
        assert np.isfinite(to_numpy(ENTRY_POINTS[name](skewed())(**arguments)))


def test_a_small_batch_of_unknown_ids_warns_once():
    table = skewed()
    table([100, 101, 102], training=True)
    with pytest.warns(UserWarning, match=UNKNOWN) as caught:
        table(IDS[:32] + 100, training=True), table(IDS[:32] + 100, training=True)
    assert len(caught) == 1


def test_padding_is_no_unknown_id():
    ids = np.r_[IDS, [199] * 128]
    layer = SampledSoftmax(embedding(TABLE), skewed(), padding_id=199)
    assert np.isfinite(
        result(lambda x: layer(x, ids, training=True), np.zeros((192, 2), "float32"))
    )


def test_a_streaming_table_raises_only_if_it_is_frozen():
    table = StreamingFrequency(4096)
    table(IDS, training=True)
    table.trainable = False
    table(IDS, training=True)
    with pytest.raises(ValueError, match=UNKNOWN):
        table(IDS + 100, training=True)


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point_notices_a_table_of_equal_counts(name):
    with pytest.warns(UserWarning, match=FLAT):
        ENTRY_POINTS[name](flat())(constant(ZEROS), IDS)


@pytest.mark.parametrize("negatives", ["batch", "all"])
@pytest.mark.parametrize("options", [{"padding_id": 63}, {}])
def test_a_table_that_counted_the_padding_id_names_both_causes(negatives, options):
    tower = embedding(TABLE, mask_zero=not options)
    layer = SampledSoftmax(tower, skewed(), negatives=negatives, **options)
    with pytest.raises(ValueError, match=r"(?s)counted the padding id.*held padding.*a real item"):
        result(layer, ZEROS, IDS)


class Subclass(keras.Model):
    def __init__(self, table):
        super().__init__()
        self.table = table

    def call(self, ids):
        return 2 * self.table(ids)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: keras.Sequential([x]), Subclass])
@pytest.mark.parametrize("wrong", [-1, 200])
def test_an_id_outside_the_table_raises(wrap, wrong):
    layer = SampledSoftmax(wrap(embedding(TABLE)), None)
    message = "must be from 0 to 199, got ids from"
    with pytest.raises(ValueError, match=message):
        layer(ZEROS[:2], [3, wrong])
    with pytest.raises(ValueError, match=message):
        layer(ZEROS[:2], [3, 4], negative_ids=[[5], [wrong]])


def test_minus_one_is_nan_in_compiled_code_and_sound_as_padding():
    ids = np.array([3, -1, 4])
    padded = SampledSoftmax(embedding(TABLE), None, padding_id=-1)
    assert_allclose(result(padded, ZEROS[:3], ids), 2 * np.log(2), 1e-6)
    with pytest.raises(ValueError, match="from -1 to 3"):
        SampledSoftmax(embedding(TABLE), None, negatives="all", catalogue=[-1, 3])(ZEROS[:1], [3])
    if frameworks.NAME != "torch":
        layer = SampledSoftmax(embedding(TABLE), None)
        given = {"query_embeddings": constant(ZEROS[:3]), "item_ids": constant(ids)}
        value, _ = frameworks.value_and_gradients(layer, given, [], mode="static_xla")
        assert np.isnan(value)


@pytest.mark.parametrize("wrap", [lambda x: x, Subclass])
def test_an_id_embedding_declares_its_padding(wrap):
    layer = SampledSoftmax(wrap(IdEmbedding(7, 2)), None)
    assert_allclose(result(lambda x: layer(x, [0, 7, 6]), ZEROS[:3]), 2 * np.log(2), 1e-6)


def test_a_mask_that_hides_every_positive():
    is_other = IDS[:, None] != IDS
    with pytest.raises(ValueError, match="as `exclude_ids`"):
        RetrievalLoss()(ZEROS, ZEROS, score_mask=is_other)
    with pytest.warns(UserWarning, match="as `exclude_ids`"):
        RetrievalLoss()(ZEROS[:4], ZEROS[:4], score_mask=is_other[:4, :4])
    value = RetrievalLoss()(ZEROS, ZEROS, score_mask=is_other | (IDS == 5))
    assert_allclose(to_numpy(value), np.log(64), 1e-6)


@pytest.mark.parametrize("mode", ["mixed", "uniform", "all"])
def test_a_sampler_that_contradicts_the_layer(mode):
    sampler = MixedNegatives(skewed(IDS[:5]), None if mode == "all" else 2, mode=mode)

    def step(batch, in_batch):
        ids, q = sampler(batch)
        layer = RetrievalLoss(in_batch_negatives=in_batch)
        return layer(ZEROS[:4], ZEROS[: len(ids)], candidate_sampling_probability=q)

    assert result(lambda ids: step(ids, mode == "mixed"), IDS[:4]) > 0
    with pytest.raises(ValueError, match="gives q for `in_batch_negatives"):
        result(lambda ids: step(ids, mode != "mixed"), IDS[:4])


def test_flattened_candidates_for_queries_that_are_sequences():
    queries = np.zeros((2, 5, 2), "float32")
    result(RetrievalLoss(), queries, ZEROS[:2])
    with pytest.warns(UserWarning, match="SampledSoftmax"):
        result(RetrievalLoss(), queries, ZEROS[:10])


def test_a_loaded_loss_cannot_train_its_copy_of_a_temperature():
    temperature = keras.layers.Layer().add_weight(name="t", shape=(), initializer="ones")
    model = keras.Sequential([embedding(TABLE)])
    config = losses.LogQSoftmax(temperature=temperature).get_config()
    model.compile("sgd", losses.LogQSoftmax.from_config(config))
    pairs = np.stack([IDS[:4], IDS[:4]], 1)
    assert model.evaluate(pairs, IDS[:4], verbose=0) == pytest.approx(4 * np.log(4))
    with pytest.raises(ValueError, match="only a copy"):
        model.fit(pairs, IDS[:4], verbose=0)


def test_a_data_frame_of_excluded_ids():
    import pandas as pd

    lists = pd.DataFrame({"first": [1, 2, 9]})
    value = result(
        lambda x: RetrievalLoss()(x, x, candidate_ids=IDS[:3], exclude_ids=lists), ZEROS[:3]
    )
    assert_allclose(to_numpy(value), 2 * np.log(2) + np.log(3), 1e-6)


# These come last, because refilling a table that was used empties JAX's cache of compiled code.
def test_equal_counts_are_sound_as_a_catalogue_until_they_correct_a_batch():
    uniform = MixedNegatives(flat(), 2, mode="uniform")
    flat()(IDS), result(lambda ids: uniform(ids)[1], IDS)
    table = skewed()
    ENTRY_POINTS["ids"](table)(ZEROS, IDS)
    with pytest.warns(UserWarning, match=FLAT):
        table.adapt(IDS)


def test_adapting_on_the_padding_later_raises_and_changes_nothing():
    table = skewed(IDS[:63])
    result(SampledSoftmax(embedding(TABLE), table, padding_id=63), ZEROS, IDS)
    with pytest.raises(ValueError, match="counted the padding id 63, 2 times"):
        table.adapt([1, 63, 63])
    assert result(table, [62]) == pytest.approx(63 / (63 * 32))
