"""`keras.distribution.DataParallel` on four CPU devices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.frameworks import embedding, keras
from tests.problems import assert_matches_reference, problem
from tfrs_logq import layers, models
from tfrs_logq.frequency import StreamingFrequency

pytestmark = pytest.mark.backends("jax")


def on_all_devices():
    return keras.distribution.DataParallel().scope()


@pytest.mark.parametrize(
    ("loss", "features"),
    [
        ("logq", ("q", "merge", "padding", "exclude")),
        ("bilateral", ("q", "hits", "mask", "groups", "heads")),
    ],
)
def test_values_and_gradients_are_the_whole_batchs(loss, features, small_tiles):
    with on_all_devices():
        assert_matches_reference(problem(features, rows=11), loss)


def test_fit_gives_the_weights_of_one_device():
    table = np.random.default_rng(0).normal(size=(9, 4))
    users, items = np.random.default_rng(1).integers(0, 9, (2, 32))

    def weights():
        model = models.TwoTower(embedding(table), embedding(table), StreamingFrequency(64))
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(users, items, batch_size=16, shuffle=False, verbose=0)
        return model.get_weights()

    with on_all_devices():
        spread = weights()
    assert_allclose(spread, weights(), atol=1e-5)
    assert not np.allclose(spread[1], table, atol=0.01)


def test_cross_replica_under_pmap_raises():
    import jax

    vectors = np.ones((2, 3, 4), "float32")
    alone = jax.pmap(lambda x: layers.RetrievalLoss()(x, x))(vectors)
    assert_allclose(alone, 3 * np.log(3), 1e-6)
    with pytest.raises(ValueError, match=r"cannot gather candidates under `jax\.pmap`"):
        jax.pmap(lambda x: layers.RetrievalLoss(cross_replica=True)(x, x))(vectors)


def test_each_device_computes_only_its_own_rows_scores():
    import jax

    def operations(embeddings):
        # One tile, since the cost analysis counts a loop's body once.
        layer = layers.RetrievalLoss(merge_duplicates=False)
        step = jax.jit(jax.value_and_grad(layer, (0, 1)))
        return step.lower(embeddings, embeddings).compile().cost_analysis()["flops"]

    embeddings = np.ones((512, 64), "float32")
    alone = operations(embeddings)
    assert alone > 3 * 2 * 512 * 512 * 64
    with on_all_devices():
        distribution = keras.distribution.distribution()
        layout = distribution.get_data_layout(embeddings.shape).backend_layout
        assert operations(jax.device_put(embeddings, layout)) < alone / 3.8
