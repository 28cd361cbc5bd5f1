"""Released files in which only a task, a layer or a sampler leads to the state."""

import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.workflows import owned, toy
from tests.workflows.toy import keras

pytestmark = pytest.mark.both_keras

FIXTURE = Path(__file__).parent / "fixtures" / f"owned_keras{3 if toy.IS_KERAS_3 else 2}.tar.xz"
ROWS = toy.row_losses("refined", temperature=owned.TEMPERATURE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owned")
    shutil.unpack_archive(FIXTURE, folder, filter="data")
    return folder


def check(model):
    # Keras 3 stores no metrics of a layer.
    for head in [] if toy.IS_KERAS_3 else model.heads().values():
        (metric,) = head.metrics
        assert_allclose(metric.result(), ROWS.mean(), 1e-5)
    got = model(owned.batch())
    for name in model.heads():
        assert_allclose(got[name], ROWS.sum(), 1e-5, err_msg=name)
    assert_allclose(got["q"], (8 * toy.Q[toy.ITEMS] + 3 / 5) / 11, 1e-5)
    assert_allclose(got["after"], owned.SCALE)


@pytest.mark.parametrize("kind", owned.FILES)
def test_state_is_restored_into_a_model_with_other_state(folder, kind):
    model, path = owned.built(), str(folder / owned.FILES[kind])
    for head in model.heads().values():
        assert abs(head.metrics[0].result() - ROWS.mean()) > 0.01
    if kind == "checkpoint":
        tf.train.Checkpoint(model=model).read(path).assert_consumed()
    else:
        model.load_weights(path)
    check(model)


def test_the_whole_model_loads(folder):
    check(keras.models.load_model(str(folder / owned.FILES["keras"])))
