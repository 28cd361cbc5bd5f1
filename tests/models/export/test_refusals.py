"""An export that cannot be right raises, and writes nothing."""

import logging
import sys

import numpy as np
import pytest

from tests import frameworks
from tests.frameworks import keras
from tests.models.export import pinned
from tests.models.export.towers import (
    HISTORIES,
    PAD,
    SKUS,
    TARGETS,
    WIDTH,
    assert_same_lists,
    fitted,
    ids_input,
    names,
    pooled,
    table,
)
from tfrs_logq import counting, frequency, models, serving
from tfrs_logq.layers import IdEmbedding
from tfrs_logq.models._export import tower as export_tower

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]
layers = keras.layers


@pytest.fixture(scope="module")
def model():
    items = table(SKUS)
    tower = keras.Sequential([items, layers.Flatten(), layers.Dense(WIDTH)])
    return fitted(tower, items, HISTORIES)


@pytest.fixture(scope="module")
def recommender(model):
    return model.recommender(range(PAD))


@pytest.fixture
def refused(tmp_path):
    def check(recommender, kind, message, **options):
        with pytest.raises(kind, match=message):
            recommender.export(tmp_path / "shop", format="onnx", **options)
        assert not (tmp_path / "shop").exists()

    return check


def test_a_missing_converter_is_named(recommender, refused, monkeypatch):
    package = {"tensorflow": "tf2onnx", "jax": "jax2onnx", "torch": "onnxscript"}[frameworks.NAME]
    monkeypatch.setitem(sys.modules, package, None)
    refused(recommender, ImportError, f"pip install {package}")


def test_a_converter_that_is_too_old_is_named(recommender, refused, monkeypatch):
    monkeypatch.setattr(export_tower.framework, "PACKAGES", {"onnx": (99, 1)})
    refused(recommender, ImportError, r"needs onnx 99\.1 or later")


@pytest.mark.parametrize("wrong_row", [PAD, PAD - 1], ids=["padding", "last_item"])
def test_a_tower_that_differs_from_the_live_one(wrong_row, recommender, refused, monkeypatch):
    def spoiled(layer):
        outputs = right(layer)
        outputs[wrong_row] += 0.1
        return outputs

    right, framework = export_tower._outputs_of, export_tower.framework
    monkeypatch.setattr(export_tower, "_outputs_of", spoiled)
    monkeypatch.setattr(framework, "CONVERTERS", framework.CONVERTERS[:1])
    refused(recommender, ValueError, "differs from the live one")


def test_a_tower_that_cannot_be_converted(recommender, refused, monkeypatch):
    def fail(*_):
        raise NotImplementedError("no rule for Bessel")

    monkeypatch.setattr(export_tower.framework, "CONVERTERS", (fail,))
    refused(recommender, ValueError, "could not be exported to ONNX.*no rule for Bessel")


@pytest.mark.backends("torch")
def test_the_second_exporter_of_pytorch_takes_over(recommender, tmp_path, monkeypatch):
    def fail(*_):
        raise NotImplementedError

    recommender.export(tmp_path / "first", format="onnx")
    framework = export_tower.framework
    monkeypatch.setattr(framework, "CONVERTERS", (fail, framework.CONVERTERS[1]))
    recommender.export(tmp_path / "second", format="onnx")
    first, second = (serving.load(tmp_path / name) for name in ("first", "second"))
    assert first.recommend(SKUS[:2]).ids == second.recommend_batch([SKUS[:2]] * 3)[2].ids


def test_wrong_arguments(model, recommender, refused, tmp_path):
    refused(recommender, ValueError, "`seen` is for a query tower on a user's id", seen=[[0, 0]])
    refused(recommender, ValueError, "longest shape of `x`", input_signature=ids_input(None))
    refused(model.recommender([0, 1]), ValueError, "no item of the catalogue has a count")
    with pytest.raises(ValueError, match="seen"):
        recommender.export(tmp_path, seen=[[0, 0]])
    with pytest.raises(ValueError, match="`history` needs"):
        recommender.export(tmp_path, history=None)


def test_a_table_that_no_input_feeds_directly(refused):
    items, x = table(SKUS, name="skus"), ids_input(4)
    tower = keras.Model(x, layers.GlobalAveragePooling1D()(items(x[:, :2])))
    recommender = fitted(tower, items, HISTORIES).recommender(range(PAD))
    refused(recommender, ValueError, "cannot tell which input feeds the table 'skus'")


def test_a_history_that_cannot_be_padded(refused):
    items = layers.Embedding(PAD + 1, WIDTH)
    recommender = fitted(pooled(items), items, HISTORIES).recommender(range(PAD))
    refused(recommender, ValueError, "cannot pad a short `x`")


@pytest.mark.keras2
def test_a_tower_that_reads_text(refused):
    tower = keras.Sequential([layers.StringLookup(vocabulary=["a"]), layers.Embedding(2, WIDTH)])
    recommender = fitted(tower, table(SKUS), np.array(list("abab"))).recommender(range(PAD))
    refused(recommender, ValueError, "`x` is text.*tf_saved_model")


@pytest.mark.keras2
def test_a_catalogue_that_may_hold_ids_or_row_numbers(refused):
    ids = list(range(PAD))[::-1]
    items = keras.Sequential([layers.IntegerLookup(vocabulary=ids), layers.Embedding(13, WIDTH)])
    recommender = fitted(pooled(table(ids)), items, HISTORIES).recommender(range(PAD))
    refused(recommender, ValueError, "cannot tell which items the numbers", history="x")


def test_a_converter_cannot_change_global_state(recommender, refused, monkeypatch):
    def meddle(*_):
        np.random.random()
        logging.root.addHandler(logging.NullHandler())
        raise NotImplementedError

    def state():
        return np.random.get_state()[2], [*logging.root.handlers]

    monkeypatch.setattr(export_tower.framework, "CONVERTERS", (meddle,))
    before = state()
    refused(recommender, ValueError, "could not be exported")
    assert state() == before


def test_histories_that_fit_did_not_read(refused, tmp_path):
    items, x = table(SKUS), ids_input(4)
    tower = keras.Model(x, layers.Dense(WIDTH)(layers.Flatten()(items(x))))
    before = HISTORIES[:, ::-1].copy()
    model = models.TwoTower(
        tower, items, frequency.ItemFrequency.from_counts([4, 9, 10], [2, 1, 1])
    )
    model.compile("sgd")
    model.fit((batch for batch in [(before, TARGETS)] * 3), steps_per_epoch=1, verbose=0)
    refused(
        model.recommender(range(PAD)), ValueError, r"on which side it was padded.*`model\.adapt"
    )

    weights = model.get_weights()
    model.adapt(before, TARGETS)
    np.testing.assert_equal(model.get_weights(), weights)
    recommender = model.recommender(range(PAD))
    recommender.export(tmp_path / "shop", format="onnx")
    answers = serving.load(tmp_path / "shop").recommend_batch(list(map(names, before)))
    assert_same_lists(answers, recommender, before, before)


def test_counts_need_a_tower_on_a_history_over_the_whole_catalogue(tmp_path):
    counts = counting.Counts(np.ones(3), np.ones(3), np.zeros((3, 1), int), np.zeros((3, 1)))
    blend = counting.Blend(counts, counting.SAFE_WEIGHTS, counting.SAFE_WEIGHTS)
    with pytest.raises(ValueError, match="must count the catalogue's 4 items"):
        pinned.export_history(tmp_path, blend=blend)
    users, items = IdEmbedding(["ann", "bo"], 2), IdEmbedding([*"abc"], 2)
    recommender = fitted(users, items, np.int32([0, 1]), np.int32([0, 1])).recommender(range(3))
    with pytest.raises(ValueError, match="whose only input is a history"):
        recommender.export(tmp_path, format="onnx", blend=blend)
    assert not list(tmp_path.iterdir())
