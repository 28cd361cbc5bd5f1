"""The next-item benchmark, on tiny generated data."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from tfrs_logq import datasets

NUM_ITEMS = 40


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


@pytest.fixture
def walks():
    """Each item is followed by the next one, round a circle."""
    random = np.random.default_rng(0)
    steps = (random.integers(NUM_ITEMS) + np.arange(random.integers(4, 24)) for _ in range(60))
    return [walk % NUM_ITEMS for walk in steps]


@pytest.fixture
def log(walks):
    pairs = np.array([(user, item) for user, walk in enumerate(walks) for item in walk])
    return datasets.Interactions(pairs, np.arange(len(walks)), np.arange(NUM_ITEMS))


@pytest.mark.keras3
def test_a_window_excludes_only_its_users_latest_earlier_items(script, walks, log):
    inputs, _, users = datasets.sequences(log, 4)
    lists = script("next_item").before_windows(inputs, users, 6, NUM_ITEMS)
    for window, user, seen in zip(inputs, users, lists, strict=True):
        walk = walks[user].tolist()
        assert seen[seen != NUM_ITEMS].tolist() == walk[: walk.index(window[0])][-6:]


@pytest.mark.slow
@pytest.mark.keras3
def test_the_next_item_model_learns_resumes_and_never_looks_ahead(script, log, tmp_path, capsys):
    next_item = script("next_item")
    settings = next_item.Settings(epochs=5, length=8, rows=8, num_seen=8, learning_rate=0.01)
    known, test = next_item.hold_out_last(log)
    next_item.train(known, settings, tmp_path)
    assert "Epoch 5/5" in capsys.readouterr().out
    model = next_item.train(known, settings, tmp_path)
    # Nothing is left to train, so what the model knows has come from the checkpoint.
    assert "Epoch" not in capsys.readouterr().out
    assert next_item.score(model, known, test, settings.length)[1] > 0.9

    items = np.tile(np.arange(8, dtype=np.int32), (2, 1))
    items[1, 5] = 30
    first, second = np.asarray(model(items))
    assert np.flatnonzero(np.abs(first - second).max(axis=1) > 1e-5).tolist() == [5, 6, 7]

    with pytest.raises(ValueError, match="other settings"):
        next_item.train(known, next_item.Settings(), tmp_path)
