"""Files with `SampledSoftmax` and a user's `RowLoss`, from this run and from an earlier one."""

import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.workflows import sampled, toy
from tests.workflows.toy import keras

pytestmark = pytest.mark.both_keras

FIXTURE = Path(__file__).parent / "fixtures" / f"sampled_keras{3 if toy.IS_KERAS_3 else 2}.tar.xz"


@pytest.fixture(scope="module", params=["new", "kept"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "new":
        sampled.save(folder)
    else:
        shutil.unpack_archive(FIXTURE, folder, filter="data")
    return folder


def check(outputs):
    for name, value in sampled.expected().items():
        assert_allclose(outputs[name], value, 1e-5, err_msg=name)


@pytest.mark.parametrize("kind", sampled.FILES)
def test_a_file_opens_whole(folder, kind):
    path = str(folder / sampled.FILES[kind])
    model = keras.models.load_model(path) if kind == "keras" else sampled.built()
    if kind == "checkpoint":
        tf.train.Checkpoint(model=model).read(path).assert_consumed()
    elif kind == "weights":
        model.load_weights(path)
    check(model(sampled.batch()))
    assert len(model.trainable_weights) == 4


def test_an_export_gives_the_losses(tmp_path):
    sampled.filled().export(str(tmp_path))
    loaded, dtype = tf.saved_model.load(str(tmp_path)), "float32" if toy.IS_KERAS_3 else "int64"
    check(loaded.serve({name: tf.cast(x, dtype) for name, x in sampled.batch().items()}))
