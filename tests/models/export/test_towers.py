"""Each kind of tower gives the same lists from its export as from Keras."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tests import frameworks
from tests.frameworks import keras
from tests.models.export import pinned
from tests.models.export.towers import (
    HISTORIES,
    LENGTH,
    PAD,
    SKUS,
    TARGETS,
    USERS,
    WIDTH,
    assert_same_lists,
    fitted,
    ids_input,
    names,
    pooled,
    table,
)
from tfrs_logq import models, serving
from tfrs_logq.layers import IdEmbedding

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]
layers = keras.layers


def served(recommender, path, **options):
    recommender.export(path, format="onnx", **options)
    return serving.load(path)


def attention(vectors):
    mixed = layers.MultiHeadAttention(2, 4)(vectors, vectors)
    return layers.GlobalAveragePooling1D()(mixed)


def causal_attention(vectors):
    mixed = layers.MultiHeadAttention(2, 4, dropout=0.5)(vectors, vectors, use_causal_mask=True)
    return layers.Dense(WIDTH, "gelu")(layers.LayerNormalization()(layers.Add()([vectors, mixed])))


ENCODERS = {
    "gru": lambda vectors: layers.GRU(WIDTH, return_sequences=True)(vectors),
    "attention": attention,
    "causal_attention": causal_attention,
}


def test_a_sequence_encoder_serves_its_own_length_and_not_that_of_training(tmp_path):
    items = table(SKUS, features=np.random.default_rng(0).normal(size=(PAD, 3)), normalize=True)
    model = fitted(models.SequenceEncoder(items, 6, blocks=2), items, HISTORIES, temperature=0.5)
    recommender = model.recommender(range(PAD))
    shop, whole = served(recommender, tmp_path), np.int32([[0, 1, 2, 3, 4, 5, 6, 7]])
    assert_same_lists([shop.recommend(names(whole[0]))], recommender, whole[:, 2:], whole)
    answers = shop.recommend_batch(list(map(names, HISTORIES)))
    assert_same_lists(answers, recommender, HISTORIES, HISTORIES)
    assert shop._tower._takes_batches


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_history_tower_at_any_batch_size(encoder, tmp_path):
    features = np.random.default_rng(0).normal(size=(PAD, 3))
    items, x = table(SKUS, features=features, normalize=True), ids_input(None)
    model = fitted(keras.Model(x, ENCODERS[encoder](items(x))), items, HISTORIES, temperature=0.5)
    recommender = model.recommender(range(PAD), popularity=-0.5)
    shop, histories = served(recommender, tmp_path), list(map(names, HISTORIES))
    assert_same_lists(list(map(shop.recommend, histories)), recommender, HISTORIES, HISTORIES)
    assert_same_lists(shop.recommend_batch(histories * 5)[-4:], recommender, HISTORIES, HISTORIES)
    (graph,) = tmp_path.glob("*/query_tower.onnx")
    assert {x.version for x in onnx.load(graph).opset_import if not x.domain} == {18}
    assert not isinstance(onnxruntime.InferenceSession(graph).get_inputs()[0].shape[0], int)


def test_the_worked_case(tmp_path):
    pinned.export_history(tmp_path)
    shop = serving.load(tmp_path)
    assert shop.recommend(["zz", "a"], 2) == (["b", "c"], [0.5, 0], False)
    assert shop.recommend(["d", "a", "c"], 4) == (["b"], [0.5], False)
    assert shop.recommend([], 2, exclude=["a"]) == (["b", "c"], [0.3, 0.2], True)


def test_a_user_tower_with_a_part_of_the_catalogue(tmp_path):
    users = np.arange(4, dtype="int32")
    model = fitted(table(USERS), table(SKUS), users)
    recommender = model.recommender([9, 3, 4, 7])
    shop = served(recommender, tmp_path, seen=[[1, 3], [0, 4], [1, 9], [1, 0]])
    seen = np.int32([[4, 4], [3, 9], [0, 0], [0, 0]])
    assert_same_lists(shop.recommend_batch(USERS[:4]), recommender, users, seen)
    assert shop.recommend(260) == shop.recommend("260") == shop.recommend(260.0)
    # The shares are of all four training rows.
    assert shop.recommend(1, 2) == (["sku4", "sku9"], [0.5, 0.25], True)

    shop = served(recommender, tmp_path, seen=[(-7, "sku3"), (5, "sku4")])
    assert set(shop.recommend(-7).ids) == {"sku9", "sku4", "sku7"}
    for seen, message in [
        ([[260, 3]], "user's number .* from 0 to 4"),
        ([[0, -1]], "item's number .* from 0 to 11"),
        ([[0, 1.5]], "item's number"),
        ([0, 1], r"\[M, 2\] pairs"),
        ([["sku3", "260"]], "No pair of `seen`"),
    ]:
        with pytest.raises(ValueError, match=message):
            served(recommender, tmp_path, seen=seen)

    shop = served(recommender, tmp_path)
    with pytest.raises(ValueError, match="cannot tell which items a user has seen"):
        shop.recommend(260)
    assert shop.recommend(260, exclude=[]) == shop.recommend(260, exclude_seen=False)


class Mixed(keras.Model):
    """It has no graph and no config, and its `profile` is as long as its history by chance."""

    def __init__(self, items):
        super().__init__()
        self.items, self.users, self.shops = items, table(USERS), table(["north", "south"])
        self.tags, self.dense = table([0, 1, 2]), layers.Dense(WIDTH)
        self.dot, self.days = layers.Dot(1), layers.Embedding(7, WIDTH)

    def call(self, x):
        steps = self.dot([self.items(x["history"]) * self.days(x["day"]), x["dwell"]])
        tags = self.tags(x["tags"])
        others = self.users(x["user"]) + self.shops(x["shop"]) + self.dense(x["profile"])
        return steps + tags[:, 0] + tags[:, 1] + others


def test_a_dict_of_ids_and_features(tmp_path):
    random, items = np.random.default_rng(0), table(SKUS)
    before = HISTORIES[:, ::-1].copy()  # The padding comes first.
    x = {
        "user": np.arange(4),
        "shop": np.array([0, 1, 1, 0]),
        "history": before,
        "dwell": random.random((4, LENGTH)),
        "day": random.integers(7, size=(4, LENGTH)),
        "profile": random.random((4, LENGTH)),
        "tags": np.array([[0, 1], [2, 3], [3, 3], [1, 3]]),
    }
    recommender = fitted(Mixed(items), items, x).recommender(range(PAD))
    told = {"history": "history", "per_position": {"dwell": 0, "day": 0}, "example": x}
    for left_out, message in [
        ("history", r"whether `x\['tags'\]` lists the user's items.*`history='history'`"),
        ("per_position", r"`x\['dwell'\]` is as long as the history"),
        ("example", r"`x\['dwell'\]` holds no ids.*`example`"),
    ]:
        with pytest.raises(ValueError, match=message):
            served(recommender, tmp_path, **{k: v for k, v in told.items() if k != left_out})
    for wrong, message in [
        ({"seen": [[0, 5]]}, "must name the user's"),
        ({"history": "items"}, r"`history` must name inputs among \['user', 'shop',"),
        ({"history": "dwell"}, "`history` must name a list of ids"),
        ({"per_position": ["dwell"]}, "`per_position` must map inputs"),
        ({"per_position": {"tags": 3}}, "as long as exactly one history"),
        ({"per_position": {"dwell": np.nan}}, "must be a finite number"),
        ({"per_position": {"day": -1}}, "with a row number of its table"),
        ({"example": x["user"]}, "`example` must be a batch like `x`"),
        ({"example": {**x, "profile": x["tags"]}}, r"x\['profile'\] must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            served(recommender, tmp_path, **told | wrong)
    shop = served(recommender, tmp_path, seen={"user": [[0, 5]]}, **told)
    queries = [
        {
            "user": USERS[row],
            "shop": ["north", "south"][x["shop"][row]],
            "history": [*names(before[row]), "unknown"],
            "dwell": [*x["dwell"][row][before[row] != PAD], 9.0],
            "day": [*x["day"][row][before[row] != PAD], 6],
            "profile": x["profile"][row],
            "tags": [tag for tag in x["tags"][row] if tag != 3],
        }
        for row in range(4)
    ]
    assert_same_lists(
        shop.recommend_batch(queries), recommender, x, np.c_[before, [5, PAD, PAD, PAD]]
    )


def test_a_list_of_friends_is_no_history_though_its_ids_are_the_items(tmp_path):
    numbers = list(range(1, PAD + 1))
    recommender = fitted(pooled(table(numbers)), table(numbers), HISTORIES).recommender(range(PAD))
    with pytest.raises(ValueError, match="cannot tell whether `x` lists the user's items"):
        served(recommender, tmp_path)
    answer = served(recommender, tmp_path, history=None).recommend([1, 2, 3, 4], exclude=[])
    assert_same_lists([answer], recommender, HISTORIES[:1], ids=numbers)


def test_a_function_of_whole_numbers_is_checked_on_the_example(tmp_path):
    items, x = table(SKUS), {"history": ids_input(LENGTH), "days": ids_input(1)}
    weeks = layers.Dense(WIDTH)(layers.Rescaling(1.0)(x["days"] // 7))
    tower = keras.Model(x, layers.Add()([pooled(items)(x["history"]), weeks]))
    rows = {"history": HISTORIES, "days": np.int32([[-1], [0], [15], [-8]])}
    recommender = fitted(tower, items, rows).recommender(range(PAD))
    try:
        shop = served(recommender, tmp_path, example=rows)
    except ValueError as error:
        # tf2onnx rounds a negative quotient toward 0.
        assert frameworks.NAME == "tensorflow" and "differs from the live one" in str(error)
        return
    queries = [{"history": names(h), "days": d} for h, d in zip(*rows.values(), strict=True)]
    assert_same_lists(shop.recommend_batch(queries), recommender, rows, HISTORIES)


@pytest.mark.backends("tensorflow")
def test_a_gru_beside_a_gpu(tmp_path, monkeypatch):
    items, x = table(SKUS), ids_input(LENGTH)
    model = fitted(keras.Model(x, layers.GRU(WIDTH)(items(x))), items, HISTORIES)
    recommender = model.recommender(range(PAD))
    with monkeypatch.context() as patch:
        gpu = frameworks.tf.config.LogicalDevice("/device:GPU:0", "GPU")
        patch.setattr("tensorflow.config.list_logical_devices", lambda kind=None: [gpu])
        shop = served(recommender, tmp_path)
    answers = shop.recommend_batch(list(map(names, HISTORIES)))
    assert_same_lists(answers, recommender, HISTORIES, HISTORIES)


def test_plain_embeddings_are_served_in_their_numbers(tmp_path):
    items = layers.Embedding(PAD + 1, WIDTH, mask_zero=True)
    histories = (HISTORIES + 1) % (PAD + 1)
    recommender = fitted(pooled(items), items, histories, TARGETS + 1).recommender(range(PAD + 1))
    shop = served(recommender, tmp_path)
    answers = [shop.recommend([-1, *history, 99]) for history in histories]
    assert_same_lists(answers, recommender, histories, histories, range(PAD + 1))
    assert shop.recommend([0, -1]).is_fallback


def test_the_longest_history_of_training_counts_also_after_loading(tmp_path):
    items = table(SKUS)
    batches = [(HISTORIES[:, :2], TARGETS), (HISTORIES, TARGETS), (HISTORIES[:, :3], TARGETS)]

    class Batches(getattr(keras.utils, "PyDataset", keras.utils.Sequence)):
        __getitem__ = batches.__getitem__
        __len__ = batches.__len__

    x = ids_input(None)
    tower = keras.Model(x, layers.GlobalAveragePooling1D()(items(x)))
    recommender = fitted(tower, items, Batches(), None).recommender(range(PAD), popularity=0.5)
    recommender.save(tmp_path / "recommender.keras")
    loaded = keras.models.load_model(tmp_path / "recommender.keras")
    answer = served(loaded, tmp_path / "shop").recommend(names([9, 0, 1, 2, 3]))
    assert_same_lists([answer], recommender, HISTORIES[:1], [[9, 0, 1, 2, 3]])

    shorter = served(recommender, tmp_path / "shop", input_signature=ids_input(2))
    answer = shorter.recommend(names([9, 0, 1]))
    assert_same_lists([answer], recommender, HISTORIES[:1, :2], [[9, 0, 1]])


def test_the_tables_stay_out_of_the_graph(tmp_path):
    """This is what lets a table be larger than the 2 GB of an ONNX file."""
    users = np.array([0, 1, 2, 2**18 + 5], "int32")
    model = fitted(layers.Embedding(2**18 + 6, WIDTH), table(SKUS), users)
    recommender = model.recommender(range(PAD))
    answers = served(recommender, tmp_path).recommend_batch(users, exclude_seen=False)
    assert_same_lists(answers, recommender, users)
    sizes = {file.name: file.stat().st_size for file in tmp_path.glob("*/*")}
    assert sizes["query_tower.onnx"] < 2**16 and sizes["table_0.npy"] > 2**23
    # The converters leave the framework and the layers as they were.
    assert np.isfinite(model.fit(users[:3], TARGETS[:3], verbose=0).history["loss"]).all()


@pytest.mark.backends("jax", "torch")
def test_a_tower_that_needs_its_batch_size_is_run_query_by_query(tmp_path):
    class Rigid(layers.Layer):
        def call(self, vectors):
            return vectors + frameworks.constant(np.ones((int(vectors.shape[0]), 1), "f"))

        def compute_output_shape(self, shape):
            return shape

    users = np.arange(4, dtype="int32")
    tower = keras.Sequential([table(USERS), Rigid()])
    recommender = fitted(tower, table(SKUS), users).recommender(range(PAD))
    answers = served(recommender, tmp_path).recommend_batch(USERS[:4], exclude_seen=False)
    assert_same_lists(answers, recommender, users)


def test_a_column_of_users_is_no_history_where_the_tables_are_of_one_size(tmp_path):
    users = np.arange(4, dtype="int32")[:, None]
    tower = keras.Sequential([layers.Embedding(PAD, WIDTH), layers.Flatten()])
    recommender = fitted(tower, table(SKUS), users).recommender(range(PAD))
    answers = served(recommender, tmp_path).recommend_batch([0, 1, [2], 3], exclude=[])
    assert_same_lists(answers, recommender, users)


@pytest.mark.keras2
def test_an_item_tower_that_looks_its_ids_up(tmp_path):
    items = keras.Sequential([layers.StringLookup(vocabulary=SKUS), layers.Embedding(13, WIDTH)])
    model = fitted(pooled(table(SKUS)), items, HISTORIES, np.array(names(TARGETS)))
    answer = served(model.recommender(SKUS[::-1]), tmp_path).recommend(SKUS[:4], 20)
    scores = model.embed_items(SKUS[4:]) @ model.embed_queries(HISTORIES[:1])[0]
    assert answer.ids == names(4 + np.argsort(-scores))


def test_identical_items_tie_and_the_earlier_wins(tmp_path):
    items = IdEmbedding(5003, 37)
    random = np.random.default_rng(0)
    items.embeddings.assign(np.tile(random.normal(size=37), (5003, 1)).astype("f"))
    model = fitted(IdEmbedding(50, 37), items, np.arange(4, dtype="int32"))
    shop = served(model.recommender(range(5003)), tmp_path)
    assert all(shop.recommend(user, 3, exclude=[1]).ids == [0, 2, 3] for user in range(50))
