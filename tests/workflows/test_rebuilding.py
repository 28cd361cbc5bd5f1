"""Keras rebuilds and exports a subclassed model by calling it on float32 placeholders."""

import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.workflows import rebuilt, toy
from tests.workflows.processes import run_python
from tests.workflows.toy import keras

# Keras 2's functional models are in `test_reopening.py`.
STYLES = ["subclassed", "functional"] if toy.IS_KERAS_3 else ["subclassed"]
CASES = [f"{style}-{ids}" for style in STYLES for ids in ("integers", "strings")]


def make(case, **arguments):
    style, ids = case.split("-")
    return rebuilt.trained(style, ids == "strings", **arguments), rebuilt.batch(ids == "strings")


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for name, value in expected.items():
        assert_allclose(got[name], value, 1e-5, 1e-7, err_msg=name)


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    paths, expected = [tmp_path_factory.mktemp("model") / f"{c}.keras" for c in CASES], []
    for case, path in zip(CASES, paths, strict=True):
        model, data = make(case)
        model.save(str(path))
        expected.append(model(data, training=False))
    pairs = zip(run_python("-m", rebuilt.__name__, *paths), expected, strict=True)
    return dict(zip(CASES, pairs, strict=True))


@pytest.mark.slow
@pytest.mark.both_keras
@pytest.mark.parametrize("case", CASES)
def test_a_new_process_loads_every_weight(reloaded, case):
    assert_same(*reloaded[case])


def exported(way, model, data, path):
    """A function from a batch to the outputs."""
    spec = {name: tf.TensorSpec([None], x.dtype, name) for name, x in data.items()}
    if way == "archive":
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", lambda inputs: model(inputs, training=False), [spec])
        archive.write_out(path)
    else:
        tf.saved_model.save(model, path)
    loaded = tf.saved_model.load(path)

    def serve(batch):
        if way != "saved_model":
            return loaded.serve(batch)
        signature = loaded.signatures["serving_default"]
        names = sorted(signature.structured_input_signature[1])
        return signature(**dict(zip(names, tf.nest.flatten(batch), strict=True)))

    return serve


@pytest.mark.keras3
@pytest.mark.parametrize(
    ("case", "way"),
    [
        ("subclassed-integers", "archive"),
        ("subclassed-integers", "saved_model"),
        ("subclassed-strings", "saved_model"),
        ("subclassed-strings", "archive"),
        ("functional-integers", "saved_model"),
        ("functional-strings", "archive"),
    ],
)
def test_an_export_gives_the_models_outputs(case, way, tmp_path):
    model, data = make(case)
    serve = exported(way, model, data, str(tmp_path))
    given = data
    # Keras knows only the shapes of a subclassed model's inputs.
    if case.startswith("subclassed") and way != "archive":
        given = {name: tf.cast(x, tf.float32) for name, x in rebuilt.batch(strings=False).items()}
        if case.endswith("strings"):
            with pytest.raises(tf.errors.InvalidArgumentError, match="layer holds string ids"):
                serve(given)
            return
        for bad in (0.5, 2.0**24):
            with pytest.raises(tf.errors.InvalidArgumentError, match="whole and below 16777216"):
                serve({**given, "id": given["id"] + bad})
    assert_same(serve(given), model(data, training=False))


@pytest.mark.both_keras
def test_an_export_that_does_not_say_it_is_inference_is_told_how(tmp_path):
    with pytest.raises(ValueError, match="give an `ExportArchive` the endpoint"):
        make("subclassed-integers")[0].export(str(tmp_path))


@pytest.mark.keras2
def test_keras_2_exports_layers_with_state(tmp_path):
    model, data = make("subclassed-strings")
    assert_same(exported("archive", model, data, str(tmp_path))(data), model(data, training=False))


@pytest.mark.keras3
@pytest.mark.parametrize("value_format", ["backend_tensor", "numpy_array"])
def test_a_state_tree_carries_all_state(value_format):
    (model, data), (other, _) = make(CASES[1]), make(CASES[1], counts=[1, 2, 3])
    other({name: column[:3] for name, column in data.items()}, training=True)
    model.compile("sgd")
    other.compile("sgd")
    other.set_state_tree(model.get_state_tree(value_format))
    assert_same(other(data, training=False), model(data, training=False))
    assert len(other.variables) == len(other.get_weights()) == 5
