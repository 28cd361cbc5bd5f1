"""The tables and the state of `LazyAdam` that a release saved, on each set-up, open whole."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks
from tests.frameworks import keras
from tests.workflows import archives, lazy

pytestmark = pytest.mark.both_keras

FIXTURES = Path(lazy.__file__).parent / "fixtures"
WRITERS = ["keras3", "jax", "torch"] if hasattr(keras, "ops") else ["keras2"]


@pytest.fixture(scope="module", params=WRITERS)
def folder(request, tmp_path_factory):
    return archives.unpacked("lazy", request.param, tmp_path_factory)


def assert_migrated(model, stored):
    """Each row has the mean of its second moments, and counts as read in the last of two steps."""
    assert_allclose(lazy.vectors(model), stored["vectors"], atol=1e-5)
    expected = [stored[f"arr_{number}"] for number in range(len(stored) - 1)]
    # After the step and the rate: two moments for the users, a kernel, a bias and the items.
    for first in -10, -4:
        moments = expected[first + 1].mean(1)
        expected[first] = np.array([[[moment, 2], [0, 0]] for moment in moments])
        expected[first + 1] = np.zeros(2)
    for value, wanted in zip(lazy.state(model), expected, strict=True):
        assert_allclose(value, wanted, 1e-6)


@pytest.mark.parametrize("name", lazy.OPTIMIZERS)
def test_a_model_opens_whole(folder, name, recwarn):
    model = keras.models.load_model(folder / f"{name}.keras")
    assert_migrated(model, np.load(folder / f"{name}.npz"))
    assert not [warning for warning in recwarn if "Skipping" in str(warning.message)]


def compiled(name):
    model = lazy.untrained()
    model.adapt(lazy.USERS, lazy.ITEMS)
    model.compile(lazy.OPTIMIZERS[name]())
    return model


@pytest.mark.parametrize("name", ["plain", "scaled"])
def test_weights_load_into_a_compiled_model(folder, name):
    model = compiled(name)
    model.optimizer.build(model.trainable_variables)
    model.load_weights(folder / f"{name}.weights.h5")
    assert_migrated(model, np.load(folder / f"{name}.npz"))


def test_a_list_of_weights_in_any_order(folder):
    """A checkpoint may restore a table's second moments before its first."""
    model, stored = compiled("plain"), np.load(folder / "plain.npz")
    model.load_weights(folder / "plain.weights.h5")
    model.compile(lazy.OPTIMIZERS["plain"]())
    model.optimizer.build(model.trainable_variables)
    model.optimizer.set_weights([stored[f"arr_{number}"] for number in range(len(stored) - 1)])
    assert_migrated(model, stored)
    for number, variable in reversed(list(enumerate(model.optimizer.variables))):
        variable.assign(stored[f"arr_{number}"])
    assert_migrated(model, stored)


@pytest.mark.backends("tensorflow")
@pytest.mark.parametrize("is_built_first", [True, False])
@pytest.mark.parametrize(
    ("name", "is_mirrored"), [("plain", False), ("scaled", False), ("plain", True)]
)
def test_a_checkpoint(name, is_mirrored, is_built_first, strategy, tmp_path):
    shutil.unpack_archive(FIXTURES / f"lazy_{WRITERS[0]}.tar.xz", tmp_path, filter="data")
    with strategy.scope() if is_mirrored else contextlib.nullcontext():
        model = compiled(name)
        if is_built_first:
            model.optimizer.build(model.trainable_variables)
        frameworks.tf.train.Checkpoint(model=model).read(str(tmp_path / f"{name}.checkpoint"))
        if not is_built_first:
            model.optimizer.build(model.trainable_variables)
    assert_migrated(model, np.load(tmp_path / f"{name}.npz"))


@pytest.mark.slow
def test_training_goes_on_unless_there_was_a_decay(folder, tmp_path):
    model = keras.models.load_model(folder / "plain.keras")
    model.jit_compile, before = frameworks.NAME == "jax", lazy.vectors(model)
    lazy.epoch(model)
    assert 0.01 < np.abs(lazy.vectors(model) - before).max() < 0.3

    # Saving it again does not make the old decay pass for a new one.
    keras.models.load_model(folder / "decayed.keras").save(tmp_path / "again.keras")
    model = keras.models.load_model(tmp_path / "again.keras")
    model.jit_compile = frameworks.NAME == "jax"
    with pytest.raises(ValueError, match=r"`weight_decay=3\.0` from.*compile the model"):
        lazy.epoch(model)
    assert_allclose(lazy.vectors(model), np.load(folder / "decayed.npz")["vectors"], atol=1e-5)
