"""Frequency tables, the sampler's draws and metrics: in `fit`, in files and across back ends."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks, reference
from tests.frameworks import constant, embedding, keras, to_numpy
from tfrs_logq import layers, losses, metrics
from tfrs_logq.frequency import ItemFrequency, StreamingFrequency
from tfrs_logq.sampling import MixedNegatives

pytestmark = pytest.mark.keras3

RELEASED = Path(__file__).parents[1] / "workflows" / "fixtures" / "second_keras3.tar.xz"
TABLE = np.sin(np.arange(18.0).reshape(6, 3) ** 2).astype("float32")
USERS, ITEMS = np.array([0, 1, 2, 3, 4, 5, 0, 1]), np.array([0, 0, 1, 2, 0, 3, 1, 0])


def expected_rows(rows=slice(None), loss="logq"):
    items, q = ITEMS[rows], (np.bincount(ITEMS) / len(ITEMS))[ITEMS[rows]]
    given = TABLE[USERS[rows]], TABLE[items]
    return reference.row_losses(loss, *given, q=q, ids=items, remove_hits=True)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(RELEASED, folder, filter="data")
    return folder / "portable"


@pytest.mark.parametrize("name", ["exact", "streaming", "mixed", "mixed_one_item", "compiled"])
def test_a_released_file_gives_tensorflows_losses_and_is_saved_alike(released, name, tmp_path):
    import h5py

    from tests.workflows import portable

    def stored(model):
        model.save_weights(tmp_path / "now.weights.h5")
        return datasets(tmp_path / "now.weights.h5")

    def datasets(path):
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            found = {
                name: file[name]
                for name in names
                if isinstance(file[name], h5py.Dataset) and "optimizer" not in name
            }
            return {name: (x.dtype, x[()].tolist()) for name, x in found.items()}

    frameworks.skip_if_older_than_the_fixtures()
    model = keras.models.load_model(released / f"{name}.keras")
    shutil.unpack_archive(released / f"{name}.keras", tmp_path, "zip")
    assert stored(model) == datasets(tmp_path / "model.weights.h5")
    expected = json.loads((released / "losses.json").read_text())[name]
    assert_allclose(portable.losses_of(model), expected, rtol=1e-5, equal_nan=False)


class InCall(keras.Model):
    def __init__(self, head):
        super().__init__()
        self.users, self.head = embedding(TABLE), head

    def call(self, x, training=None):
        queries = self.users(x[0])
        self.add_loss(self.head(queries, x[1], training=training))
        return queries


class InComputeLoss(InCall):
    def call(self, x):
        return self.users(x[0])

    def compute_loss(self, x, y, y_pred, sample_weight, training=True):
        return self.head(y_pred, x[1], training=training)


@pytest.mark.parametrize("kind", [InCall, InComputeLoss])
def test_state_moves_on_in_every_step_of_fit(kind):
    def make(catalogue=range(6)):
        table = StreamingFrequency(64, half_life=8)
        options = {"negatives": "mixed", "num_uniform": 3, "catalogue": [*catalogue], "seed": 1}
        mean = [metrics.MeanLoss(), keras.metrics.Sum("total")]
        return table, layers.SampledSoftmax(embedding(TABLE), table, loss_metrics=mean, **options)

    (table, head), (twin_table, twin) = make(), make()
    model = kind(head)
    model.compile(keras.optimizers.SGD(0.0))
    logs = model.fit((USERS, ITEMS), batch_size=4, epochs=2, shuffle=False, verbose=0).history
    batches = [(TABLE[USERS[start:][:4]], ITEMS[start:][:4]) for start in (0, 4)]
    by_hand = np.reshape([float(to_numpy(twin(*b, training=True))) for b in batches * 2], (2, 2))
    assert len(set(by_hand.ravel())) == 4
    assert_allclose(logs["total"], by_hand.sum(1), rtol=1e-5)
    assert_allclose(logs["mean_loss"], by_hand.sum(1) / 8, rtol=1e-5)

    model.predict((USERS, ITEMS), batch_size=8, verbose=0)
    logs = model.evaluate((USERS, ITEMS), batch_size=8, verbose=0, return_dict=True)
    assert_allclose(logs["total"], logs["loss"], rtol=1e-5)
    ids = np.arange(6)
    assert_allclose(*(to_numpy(t(ids, training=False)) for t in (table, twin_table)), rtol=1e-6)


def test_a_loss_in_compile_sees_its_table_change():
    table = ItemFrequency.from_counts([0, 1, 2, 3, 4], [1, 1, 1, 1, 9])
    pairs = np.stack([USERS, ITEMS], 1)
    model = keras.Sequential([embedding(TABLE)])
    model.compile(loss=losses.RefinedSoftmax(frequency=table))
    before = model.evaluate(pairs, ITEMS, verbose=0)
    table.adapt(ITEMS)
    after = model.evaluate(pairs, ITEMS, verbose=0)
    assert after == pytest.approx(expected_rows(loss="refined").sum(), rel=1e-5) != before


def test_a_functional_model_of_unknown_batch_size():
    table = ItemFrequency()
    table.adapt(ITEMS)
    users, items = keras.Input((), dtype="int32"), keras.Input((), dtype="int32")
    head = layers.SampledSoftmax(embedding(TABLE), table, losses.LogQSoftmax(reduction="none"))
    model = keras.Model([users, items], head(embedding(TABLE)(users), items))
    assert model.output.shape == (None,)
    assert_allclose(model.predict([USERS, ITEMS], verbose=0), expected_rows(), rtol=1e-5)


def test_a_score_matrix_and_a_stock_loss():
    table = ItemFrequency()
    table.adapt(ITEMS)
    queries, items = TABLE[USERS], TABLE[ITEMS]
    on_scores = losses.LogQSoftmax(frequency=table, reduction="none")
    assert_allclose(frameworks.result(on_scores, ITEMS, queries @ items.T), expected_rows(), 1e-5)
    stock = keras.losses.CategoricalCrossentropy(from_logits=True, reduction="sum_over_batch_size")
    layer = layers.RetrievalLoss(stock, frequency=table, remove_accidental_hits=True)
    is_real = np.arange(8) != 2
    value = frameworks.result(
        lambda *x: layer(*x[:2], candidate_ids=x[2], candidate_mask=x[3]),
        *(queries, items, ITEMS, is_real),
    )
    assert_allclose(value, expected_rows(is_real).mean(), rtol=1e-5)


def test_the_radius_is_the_divergence_of_the_weights():
    radius, scores = metrics.RobustnessRadius(), np.float64(TABLE @ TABLE.T)
    layers.RetrievalLoss(loss_metrics=[radius])(constant(TABLE), constant(TABLE))
    weights = np.exp(scores[~np.eye(6, dtype=bool)].reshape(6, 5))
    weights /= weights.sum(1, keepdims=True)
    assert_allclose(to_numpy(radius.result()), np.sum(weights * np.log(5 * weights)) / 6, rtol=1e-5)


def test_the_draws_are_tensorflows():
    sampler = MixedNegatives(
        ItemFrequency.from_counts(range(1000), [1] * 1000), 5, 2**40 + 3, mode="uniform"
    )
    drawn = [to_numpy(sampler([7])[0]).tolist() for _ in range(2)]
    # The run on TensorFlow holds these to its own generator.
    assert drawn == [[7, 268, 345, 422, 596, 41], [7, 223, 822, 825, 111, 430]]


def test_counts_beyond_32_bits_are_exact():
    table = ItemFrequency.from_counts([1, 2], [3 * 2**40, 2**40])
    assert frameworks.result(table, np.array([1, 2, 3])).tolist() == [0.75, 0.25, 2.0**-43]
