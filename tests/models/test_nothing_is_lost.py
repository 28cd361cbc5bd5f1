"""An error, Ctrl-C or a full disk leaves the model and its older files whole."""

import concurrent.futures
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests.frameworks import embedding, keras, to_numpy
from tests.models import towers
from tests.models.towers import ITEM_TABLE, ITEMS, USER_TABLE, USERS
from tfrs_logq import _files
from tfrs_logq.models import TwoTower

pytestmark = pytest.mark.both_keras


def make(**options):
    model = TwoTower(embedding(USER_TABLE), embedding(ITEM_TABLE))
    model.compile(keras.optimizers.Adam(0.1), **options)
    model.fit(USERS, ITEMS, shuffle=False, verbose=0)
    return model


@pytest.fixture(scope="module")
def model():
    return make()


def state(model):
    variables = [*model.weights, *model.optimizer.variables]
    return [variable.numpy() for variable in variables] + [to_numpy(model.frequency(ITEMS))]


def test_a_wrong_shape_raises_and_changes_nothing(model):
    before, recommender, column = state(model), model.recommender(range(7)), USERS[:, None]
    attempts = [
        lambda: model.embed_queries(column),
        lambda: recommender.predict(column, verbose=0),
        lambda: model.evaluate(column, ITEMS, verbose=0),
        lambda: model.fit(column, ITEMS[::-1] + 1, verbose=0),
    ]
    for attempt in attempts:
        # TensorFlow traces a step for any rank once it has seen two.
        with pytest.raises(ValueError, match=r"padding_id|unknown rank"):
            attempt()
        assert_equal(state(model), before)
    assert np.isfinite(recommender.predict(USERS, verbose=0)[0][:, 0]).all()


@pytest.mark.backends("jax")
@pytest.mark.parametrize("method", ["fit", "evaluate"])
def test_ctrl_c_as_a_step_returns(method, request):
    # A job in a shell's background starts with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    model, expected = make(), make()
    expected.fit(USERS, ITEMS, epochs=int(method == "fit"), verbose=0)
    model.make_test_function()
    step = model.train_function if method == "fit" else model.test_function
    function, handler = step.function, signal.getsignal(signal.SIGINT)

    def interrupted(*arguments):
        result = function(*arguments)
        signal.raise_signal(signal.SIGINT)
        return result

    step.function = interrupted
    with pytest.raises(KeyboardInterrupt):
        getattr(model, method)(USERS, ITEMS, verbose=0)
    assert signal.getsignal(signal.SIGINT) is handler
    for ours, theirs in zip(state(model), state(expected), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
@pytest.mark.backends("jax")
def test_a_wrong_batch_within_one_execution():
    model = towers.plain(None)
    model.compile(keras.optimizers.SGD(0.0), steps_per_execution=2)
    batches = [(USERS, ITEMS)] * 3 + [(USERS[:3], ITEMS[:2])] + [(USERS, ITEMS)] * 2
    with pytest.raises(ValueError, match="entries"):
        model.fit((batch for batch in batches), verbose=0)
    assert_equal(model.embed_items(range(7)), ITEM_TABLE)


def test_threads_and_callbacks_read_the_live_towers(model):
    found = []
    read = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: found.append(model.embed_queries(USERS))
    )
    model.fit(USERS, ITEMS, callbacks=[read], verbose=0)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found += pool.map(model.embed_queries, [USERS] * 16)
    assert_equal(found, [model.query_tower.get_weights()[0][USERS]] * 17)


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5", "recommender.keras"])
def test_a_failed_save_leaves_the_old_file(model, name, tmp_path, monkeypatch):
    saved, path = model.recommender(range(7)) if "recommender" in name else model, tmp_path / name
    save = saved.save if name.endswith("keras") else saved.save_weights
    path.write_text("yesterday")
    path.chmod(0o640)
    save(path)
    before = path.read_bytes()
    assert before != b"yesterday" and path.stat().st_mode & 0o777 == 0o640

    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(keras.layers.Embedding, "save_own_variables", full_disk)
    with pytest.raises(OSError, match="No space"):
        save(path)
    assert path.read_bytes() == before and os.listdir(tmp_path) == [name]


def test_a_folder_is_replaced_whole_and_keeps_other_files(tmp_path, monkeypatch):
    def write(text):
        with _files.replacing(tmp_path) as draft:
            draft.mkdir()
            for name in ("saved_model.pb", "variables"):
                (draft / name).write_text(text)

    (tmp_path / "ids.json").write_text("mine")
    write("first")
    write("second")
    replace = Path.replace

    def failing(source, destination):
        if source.match("new/*/saved_model.pb"):
            raise OSError("late")
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(OSError, match="late"):
        write("third")
    assert [file.read_text() for file in sorted(tmp_path.iterdir())] == ["mine", "second", "second"]


@pytest.mark.backends("tensorflow")
def test_a_failed_export_leaves_the_old_one(model, tmp_path, monkeypatch):
    model.recommender([1, 2], k=1).export(tmp_path, verbose=False)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.recommender([3, 4], k=2).export(tmp_path, verbose=False)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
