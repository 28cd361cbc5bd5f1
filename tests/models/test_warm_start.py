"""Day two starts from day one's weights, by id."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests.frameworks import embedding, keras, to_numpy
from tests.models.towers import trained
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import IdEmbedding
from tfrs_logq.models import SequenceEncoder, TwoTower, warm_start

pytestmark = pytest.mark.both_keras

YESTERDAY, TODAY = ["jam", "tea", "rye"], ["bun", "tea", "jam", "oil"]
FEATURES = {"jam": [1, 0], "tea": [0, 1], "rye": [1, 1], "bun": [2, -1], "oil": [0, 3]}


class Holder(keras.Model):
    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)


def table(ids, rows=None):
    layer = IdEmbedding(ids, 1, embeddings_initializer="zeros", name="items")
    if rows is not None:
        layer.embeddings.assign(np.float32(rows)[:, None])
    return layer


def dense(units, value):
    layer = keras.layers.Dense(units, kernel_initializer=keras.initializers.Constant(value))
    layer.build((None, 1))
    return layer


@pytest.mark.parametrize("ids", [(YESTERDAY, TODAY), ([5, 2**40, -3], [9, 2**40, 5, 0])])
def test_the_worked_case(ids):
    today = table(ids[1])
    report = warm_start(Holder(items=today), Holder(items=table(ids[0], [1, 2, 3])))
    assert_equal(today.embeddings.numpy()[:, 0], [0, 2, 1, 0])
    assert report["items"]._asdict() == {"kept": 2, "new": 2, "dropped": 1}
    assert today.ids.tolist() == ids[1]


def shop(ids):
    items = IdEmbedding(ids, 3, features=[FEATURES[key] for key in ids], name="items")
    tower = keras.Sequential([items, keras.layers.Dense(3)])
    return TwoTower(tower, items)


def test_a_two_tower_serves_a_new_item_at_once_and_goes_on_training(tmp_path):
    x, y = np.array([[0, 1], [2, 3], [1, 1]]), np.array([[1, 2], [1, 3], [1, 0]])
    source, model = trained(shop(YESTERDAY), x, y, epochs=3), shop(TODAY)
    source.save(tmp_path / "yesterday.keras")
    assert warm_start(model, tmp_path / "yesterday.keras") == {"items": (2, 2, 1)}

    assert_allclose(model.embed_items([2, 1]), source.embed_items([0, 1]), atol=1e-6)
    query = source.embed_queries([[1, 0]])
    assert_allclose(model.embed_queries([[1, 2]]), query, atol=1e-6)
    projection = source.item_tower._projection.numpy()
    scores, ids = model.recommender([0], k=1)([[1, 2]])
    assert_allclose(to_numpy(scores), query @ ([FEATURES["bun"]] @ projection).T, atol=1e-5)
    assert_equal(to_numpy(ids), [[0]])
    assert_allclose(to_numpy(model.frequency([1, 2])), [3 / 4, 1 / 4])
    assert model._form.layouts["x"]["padded_after"]

    trained(model, np.array([[0, 1], [2, 4]]), np.array([[3, 3], [0, 4]]))
    assert_allclose(to_numpy(model.frequency([3, 0])), [2 / 3, 1 / 3])


def test_what_is_copied_and_what_stays():
    def parts(value):
        norm = keras.layers.Normalization()
        norm.adapt(np.float32([[value - 1], [value + 1]]))
        return Holder(
            frozen=embedding(np.full((value, 1), value), trainable=False),
            days=embedding(np.full((7, 1), value)),
            counts=ItemFrequency.from_counts([0, 1], [value, 1]),
            stack=[norm, dense(1, value)],
        )

    model = parts(2)
    assert warm_start(model, parts(3), same_rows=[model.days]) == {}
    assert_equal(model.frozen.get_weights(), [[[2]] * 2])
    assert_equal(model.days.get_weights(), [[[3]] * 7])
    assert_allclose(to_numpy(model.counts([0])), [2 / 3])
    assert_allclose(to_numpy(model.stack[1](model.stack[0](np.float32([[4]])))), [[3]], 1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (lambda: embedding(np.ones((3, 1))), None, "Embedding .* model.z has no ids.*`same_rows`"),
        (lambda: IdEmbedding(3, 1), None, "has no ids"),
        (lambda: table(["1", "2"]), lambda: table([1, 2]), r"shares no id.*\['1', '2'\].*\[1, 2\]"),
        (lambda: IdEmbedding(TODAY, 2), lambda: table(TODAY), "model.z has weights of shapes"),
        (lambda: dense(1, 0), lambda: dense(2, 0), r"Dense .*\(1, 1\).*\(1, 2\)"),
        (lambda: dense(1, 0), lambda: None, "`model` has Dense .* `source` has no match"),
        (lambda: None, lambda: dense(1, 0), "`source` has Dense .* `model` has no match"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(ours, theirs, message):
    model = Holder(items=table(TODAY), z=ours())
    with pytest.raises(ValueError, match=message):
        warm_start(model, Holder(items=table(YESTERDAY, [1, 2, 3]), z=(theirs or ours)()))
    assert not model.items.embeddings.numpy().any()


def test_wrong_arguments():
    with pytest.raises(TypeError, match="`source` must be a Keras model or a path"):
        warm_start(Holder(), None)
    with pytest.raises(ValueError, match="`same_rows` must list layers of `model`, got 'days'"):
        warm_start(Holder(), Holder(), same_rows=["days"])


@pytest.mark.keras2
def test_a_tfrs_model_on_lookups():
    tfrs = pytest.importorskip("tensorflow_recommenders")
    import tensorflow as tf

    from tfrs_logq import tasks

    def tower(words):
        lookup = keras.layers.StringLookup(vocabulary=sorted(set(words)))
        rows = IdEmbedding(lookup.get_vocabulary(), 2)
        return keras.Sequential([lookup, rows, keras.layers.Dense(2)])

    class Model(tfrs.Model):
        def __init__(self, users, items):
            super().__init__()
            self.users, self.items, counts = tower(users), tower(items), ItemFrequency()
            counts.adapt(items)
            corpus = tf.data.Dataset.from_tensors(items).map(lambda ids: (ids, self.items(ids)))
            self.task = tasks.Retrieval(
                frequency=counts, metrics=tfrs.metrics.FactorizedTopK(corpus, [1])
            )

        def compute_loss(self, batch, training=False):
            vectors = self.users(batch[0]), self.items(batch[1])
            return self.task(*vectors, candidate_ids=batch[1], compute_metrics=False)

    def fit(model, users, items, rate):
        model.compile(keras.optimizers.SGD(rate))
        model.fit(tf.data.Dataset.from_tensors((users, items)), verbose=0)

    first, second = (["ann", "bo", "cy"], YESTERDAY), (["cy", "di", "di", "ann"], TODAY)
    source, model = Model(*first), Model(*second)
    fit(source, *first, 1.0)
    source.index = tfrs.layers.factorized_top_k.BruteForce(source.users, k=1)
    source.index.index(source.items(tf.constant(YESTERDAY)))
    assert sorted(warm_start(model, source).values()) == [(3, 1, 1), (3, 2, 1)]
    fit(model, *second, 0.0)
    for name, words in (("users", ["ann", "cy", "?"]), ("items", ["jam", "tea"])):
        assert_equal(*(getattr(m, name)(tf.constant(words)).numpy() for m in (model, source)))


def test_same_rows_takes_a_name():
    today, yesterday = (embedding(np.full((2, 1), x), name="words") for x in (0.0, 1.0))
    with pytest.raises(ValueError, match="must list layers of `model`, got 'word'"):
        warm_start(Holder(a=today), Holder(a=yesterday), same_rows=["word"])
    warm_start(Holder(a=today), Holder(a=yesterday), same_rows=["words"])
    assert today.get_weights()[0].all()


@pytest.mark.backends("tensorflow")
@pytest.mark.parametrize("kind", ["StringLookup", "TextVectorization", "CategoryEncoding"])
def test_words_that_are_columns_must_keep_their_places(kind):
    def model(words, value):
        if kind == "CategoryEncoding":
            parts = [keras.layers.StringLookup(vocabulary=words), keras.layers.CategoryEncoding(3)]
        else:
            parts = [getattr(keras.layers, kind)(vocabulary=words, output_mode="multi_hot")]
        return Holder(words=parts, dense=dense(1, value))

    with pytest.raises(ValueError, match="gives each word a column"):
        warm_start(today := model(["b", "a"], 0), model(["a", "b"], 1))
    assert not today.dense.get_weights()[0].any()
    warm_start(today, model(["b", "a"], 1))
    assert today.dense.get_weights()[0].all()


def test_an_encoder_may_be_shorter_than_yesterdays():
    def shop_of(length):
        items = IdEmbedding(YESTERDAY, 4)
        return TwoTower(SequenceEncoder(items, length), items)

    source, model, x = shop_of(4), shop_of(2), np.int32([[0, 1, 2, 0]])
    source.adapt(x, x)
    warm_start(model, source)
    assert_allclose(model.embed_queries(x[:, :2]), source.embed_queries(x[:, :2]), atol=1e-6)


def test_an_id_keeps_its_row_under_another_spelling():
    yesterday, today = (
        keras.Sequential([keras.Input((), dtype="int32"), IdEmbedding(ids, 2, name="items")])
        for ids in (["7.0", "e\u0301"], ["\xe9", "7"])
    )
    assert warm_start(today, yesterday)["items"] == (2, 0, 0)
    assert (today.get_weights()[0] == yesterday.get_weights()[0][::-1]).all()
