"""The tables and the state of `LazyAdam` that a release saved, on each set-up, open whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks
from tests.frameworks import keras
from tests.workflows import lazy

pytestmark = pytest.mark.both_keras

FIXTURES = Path(lazy.__file__).parent / "fixtures"
WRITERS = ["keras3", "jax", "torch"] if hasattr(keras, "ops") else ["keras2"]


@pytest.fixture(scope="module", params=WRITERS)
def folder(request, tmp_path_factory):
    frameworks.skip_if_older_than_the_fixtures()
    folder = tmp_path_factory.mktemp(request.param)
    shutil.unpack_archive(FIXTURES / f"lazy_{request.param}.tar.xz", folder, filter="data")
    return folder


@pytest.mark.parametrize("name", lazy.OPTIMIZERS)
def test_a_model_opens_whole(folder, name):
    model, stored = (
        keras.models.load_model(folder / f"{name}.keras"),
        np.load(folder / f"{name}.npz"),
    )
    assert_allclose(lazy.vectors(model), stored["vectors"], atol=1e-5)
    for number, value in enumerate(lazy.state(model)):
        assert_allclose(value, stored[f"arr_{number}"])
