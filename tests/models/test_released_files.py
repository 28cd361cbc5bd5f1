"""What a release saved, under each Keras and back end, opens whole and goes on training."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks
from tests.frameworks import keras
from tests.workflows import archives, two_tower
from tests.workflows.two_tower import INPUTS, QUERIES

pytestmark = pytest.mark.both_keras

WRITERS = ["keras3", "jax", "torch"] if hasattr(keras, "ops") else ["keras2"]


@pytest.fixture(scope="module", params=WRITERS)
def folder(request, tmp_path_factory):
    return archives.unpacked("two_tower", request.param, tmp_path_factory)


def centred(vectors):
    """No loss sees a shift of all six items, so Adam moves their bias by rounding noise alone."""
    return np.r_[vectors[:4], vectors[4:] - np.mean(vectors[4:], 0)]


def stored(folder, name):
    return json.loads((folder / "values.json").read_text())[name]


@pytest.mark.parametrize("name", ["shared", pytest.param("plain", marks=pytest.mark.slow)])
def test_a_model_goes_on_training(folder, name):
    model, values = keras.models.load_model(folder / f"{name}.keras"), stored(folder, name)
    assert_allclose(two_tower.vectors(model, name), values["vectors"], atol=1e-5)
    # JAX's file asks for it, and on the others it would only take time.
    model.jit_compile = frameworks.NAME == "jax"
    two_tower.step(model, name)
    assert int(model.optimizer.iterations.numpy()) == 3
    # In the release, Keras 3's Adam on TensorFlow squared a repeated id's gradients one by one.
    if not folder.name.startswith("keras3"):
        after = two_tower.vectors(model, name), values["after_a_step"]
        assert_allclose(*map(centred, after), atol=1e-4)


@pytest.mark.parametrize("name", ["shared", "plain"])
def test_weights_load_into_a_new_model(folder, name):
    model = two_tower.untrained(name)
    model.load_weights(folder / f"{name}.weights.h5")
    assert_allclose(two_tower.vectors(model, name), stored(folder, name)["vectors"], atol=1e-5)


def test_a_recommender_and_a_search_answer_as_they_did(folder):
    recommender = keras.models.load_model(folder / "recommender.keras")
    answers = two_tower.answers(recommender, INPUTS, INPUTS)
    assert_allclose(answers, stored(folder, "recommender"), atol=1e-5)
    search = keras.models.load_model(folder / "top_k.keras").get_layer("top")
    assert_allclose(two_tower.answers(search, QUERIES, [[10], [30]]), stored(folder, "top_k"))
