"""`SequenceEncoder` against a NumPy reference, and from training to a saved file."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.frameworks import keras, tf, to_numpy
from tfrs_logq import models, optimizers, sampling
from tfrs_logq.layers import IdEmbedding

pytestmark = pytest.mark.both_keras
PAD, WIDTH = 12, 8


def encoder_of(length=6, normalize=True, ids=None, **options):
    ids = [f"sku{number}" for number in range(PAD)] if ids is None else ids
    return models.SequenceEncoder(IdEmbedding(ids, WIDTH, normalize=normalize), length, **options)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def reference(encoder, items):
    """The vector after the last of `items`, in float64 and one position at a time."""

    def normalised(layer, x):
        gamma, beta = layer.get_weights()
        return (x - x.mean(-1)[:, None]) / np.sqrt(x.var(-1)[:, None] + 1e-5) * gamma + beta

    def weights(softmax, head, scores):
        buckets = [int(4 * np.log2(len(scores) - place)) for place in range(len(scores))]
        powers = np.exp(scores + softmax.get_weights()[0][buckets, head])
        return powers / powers.sum()

    vectors = unit(encoder.items.get_weights()[0].astype(np.float64)[items])
    state = vectors * np.sqrt(WIDTH)
    for block in encoder._blocks:
        parts = normalised(block._attention_norm, state) @ block._split.get_weights()[0]
        q, k, v = parts.reshape(len(items), 3, encoder.heads, -1).transpose(1, 2, 0, 3)
        mixed = [
            [
                weights(block._softmax, h, k[h, : t + 1] @ q[h, t] / np.sqrt(q.shape[2]))
                @ v[h, : t + 1]
                for h in range(encoder.heads)
            ]
            for t in range(len(items))
        ]
        state = state + np.reshape(mixed, state.shape) @ block._merge.get_weights()[0]
        hidden = normalised(block._hidden_norm, state) @ block._hidden.get_weights()[0]
        state = state + np.maximum(hidden, 0) @ block._projection.get_weights()[0]
    mean = weights(encoder._recency, 0, np.zeros(len(items))) @ vectors
    last = normalised(encoder._norm, state)[-1] / np.sqrt(WIDTH)
    return unit(last + encoder._mean_scale.numpy() * mean)


@pytest.mark.parametrize("normalize", [True, False])
def test_each_vector_is_that_of_the_real_items_up_to_it(normalize):
    encoder, random = encoder_of(normalize=normalize, blocks=2), np.random.default_rng(0)
    for weight in encoder.trainable_weights:
        weight.assign(random.normal(0, 0.5, tuple(weight.shape)).astype("float32"))
    x = np.int32([[3, 1, 4, 1, 5], [9, 2, PAD, PAD, PAD], [PAD, PAD, 6, 5, 3], [8, PAD, 9, PAD, 7]])
    x = np.r_[x, np.full((1, 5), PAD, "int32")]
    output = to_numpy(encoder(x))
    assert np.isfinite(output).all() and (to_numpy(encoder.compute_mask(x)) == (x != PAD)).all()
    for row, place in np.argwhere(x != PAD):
        items = [item for item in x[row, : place + 1] if item != PAD]
        assert_allclose(output[row, place], reference(encoder, items), atol=2e-5)


def test_dropout_is_for_training_only():
    encoder, x = encoder_of(), np.int32([[3, 1, 4, 1, 5]])
    plain, again, first, second = (
        to_numpy(encoder(x, training=t)) for t in (None, False, True, True)
    )
    assert (plain == again).all() and abs(first - second).max() > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 0}, "`length` must be an integer"),
        ({"length": 10**6}, "`length` must be at most 1,024"),
        ({"heads": 3}, "`heads` must divide the items' width, 8, got 3"),
        ({"blocks": 0}, "`blocks`"),
        ({"dropout": 1}, "`dropout`"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        encoder_of(**options)


def test_bad_items_and_inputs():
    with pytest.raises(TypeError, match=r"`items` must be a `layers\.IdEmbedding`, got Embedding"):
        models.SequenceEncoder(keras.layers.Embedding(3, 8))
    for shape in (2, 7), (2,), (2, 0), (2, 3, 1):
        with pytest.raises(ValueError, match="with T from 1 to its `length`, 6"):
            encoder_of()(np.zeros(shape, "int32"))


@pytest.mark.slow
def test_it_learns_from_batches_by_length_and_goes_on_from_a_file(tmp_path):
    keras.utils.set_random_seed(0)
    walks = (np.arange(48)[:, None] + np.arange(6)) % PAD
    x, y = walks[:, :-1].copy(), walks[:, 1:].copy()
    x[12:, 1:] = y[12:, 1:] = PAD
    encoder = encoder_of(dropout=0.1)
    model = models.TwoTower(encoder, encoder.items, temperature=0.2)
    model.compile(optimizers.LazyAdam(0.03))
    batches = sampling.batch_by_length(x, y, PAD, positions=20, seed=0)
    assert {batches[i][0].shape[1] for i in range(len(batches))} == {1, 5}
    model.fit(batches, epochs=25, verbose=0)
    assert model.frequency._counts_of("ids", np.arange(PAD)).tolist() == [8] * PAD
    queries = model.embed_queries(x[:12])
    assert ((queries @ model.embed_items(range(PAD)).T).argmax(1) == y[:12, -1]).all()

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.query_tower.items is loaded.item_tower
    assert_allclose(loaded.embed_queries(x[:12]), queries, atol=1e-6)
    assert loaded.optimizer.iterations.numpy() == 25 * len(batches)

    # Tomorrow the items are numbered backwards, and the encoder reads more of them.
    later = encoder_of(length=9, ids=encoder.items.ids[::-1])
    today = models.TwoTower(later, later.items, temperature=0.2)
    models.warm_start(today, tmp_path / "model.keras")
    assert_allclose(today.embed_queries(PAD - 1 - x[:12]), queries, atol=1e-6)


@pytest.mark.slow
@pytest.mark.backends("tensorflow", "torch")
def test_inside_a_graph_under_mixed_precision_and_in_each_kind_of_file(tmp_path):
    def built():
        encoder, x = encoder_of(blocks=2), keras.Input([4], dtype="int32")
        tower = keras.Model(x, keras.layers.Dense(WIDTH)(encoder(x)))
        model = models.TwoTower(tower, encoder.items)
        model.compile("sgd")
        model.fit(windows, np.int32([[1, 4, 1, 5], [2, 6, PAD, PAD]]), verbose=0)
        return model

    windows = np.int32([[3, 1, 4, 1], [9, 2, PAD, PAD]])
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    try:
        first, second = built(), built()
    finally:
        keras.mixed_precision.set_global_policy("float32")
    first.save_weights(str(tmp_path / "model.weights.h5"))
    second.load_weights(str(tmp_path / "model.weights.h5"))
    assert_allclose(second.embed_queries(windows), first.embed_queries(windows), atol=1e-6)
    recommender = first.recommender(range(PAD), k=3)
    recommender.save(tmp_path / "recommender.keras")
    loaded = keras.models.load_model(tmp_path / "recommender.keras")
    assert_allclose(to_numpy(loaded(windows)[0]), to_numpy(recommender(windows)[0]), atol=1e-6)


@pytest.mark.slow
@pytest.mark.backends("tensorflow")
def test_a_saved_model_takes_histories_of_any_length_up_to_the_encoders(tmp_path):
    encoder, windows = encoder_of(), np.int32([[3, 1, 4, 1], [9, 2, PAD, PAD]])
    model = models.TwoTower(encoder, encoder.items)
    model.compile("sgd", jit_compile=True)
    model.fit(windows, np.int32([5, 6]), verbose=0)
    recommender = model.recommender(range(PAD), k=3)
    recommender.export(tmp_path / "served", input_signature=tf.TensorSpec([None, None], tf.int32))
    served, x = tf.saved_model.load(str(tmp_path / "served")), windows[:, :3]
    assert_allclose(served.serve(x, x)["scores"], recommender(x, exclude_ids=x)[0], atol=1e-5)


def test_the_float64_policy_holds_throughout(wide):
    keras.mixed_precision.set_global_policy("float64")
    try:
        encoder = encoder_of()
        model = models.TwoTower(encoder, encoder.items)
        model.compile(optimizers.LazyAdam(0.1))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    x = np.int32([[3, 1, 4], [1, 5, 9]])
    assert np.isfinite(model.fit(x, x + 1, epochs=2, verbose=0).history["loss"]).all()
    assert_allclose(model.embed_queries(x), [reference(encoder, row) for row in x], atol=1e-12)
