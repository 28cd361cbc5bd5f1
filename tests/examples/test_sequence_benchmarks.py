"""The next-item and per-user benchmarks, on tiny generated data."""

import importlib
from pathlib import Path

import numpy as np
import pytest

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
    return [(walk % NUM_ITEMS + 1).astype(np.int32) for walk in steps]


def test_histories_keep_their_order_where_users_are_interleaved(script, tmp_path):
    (tmp_path / "log.txt").write_text("2 9\n1 4\n1 3\n2 8\n2 1\n1 7\n1 2\n2 5\n")
    histories = script("histories").read_histories(tmp_path / "log.txt")
    assert [history.tolist() for history in histories] == [[4, 3, 7, 2], [9, 8, 1, 5]]


def test_an_epoch_has_each_step_once_with_the_items_seen_so_far(script, walks):
    steps = []
    for batch in script("histories").epoch(walks, 8, 6, 5, np.random.default_rng(0)):
        parts = batch.users.reshape(-1, 4), batch.items.reshape(-1, 4), batch.targets, batch.seen
        for users, items, targets, seen in zip(*parts, strict=True):
            real = users >= 0
            assert (real == (targets != 0)).all()
            steps += zip(users[real], items[real], targets[real], strict=True)
            if real.any():
                walk = walks[users[0]].tolist()
                assert seen[seen != 0].tolist() == walk[: walk.index(items[real][-1]) + 1][-5:]
    expected = [(u, w[i], w[i + 1]) for u, w in enumerate(walks) for i in range(len(w) - 1)]
    assert sorted(steps) == sorted(expected)


@pytest.mark.slow
def test_the_next_item_model_resumes_learns_and_never_looks_ahead(
    script, walks, tmp_path, monkeypatch, capsys
):
    next_item = script("next_item")
    settings = next_item.Settings(epochs=3, length=8, rows=4, num_seen=8, learning_rate=0.01)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(next_item, "score", interrupt)
        next_item.train(walks, settings, tmp_path)
    capsys.readouterr()
    # The last epoch trains nothing, so what the model knows has come from the checkpoint.
    monkeypatch.setattr(next_item.Run, "step", lambda *_: None)
    run = next_item.train(walks, settings, tmp_path)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("exact, epoch 3, validation")
    assert next_item.score(run.best, walks, settings)[1] > 0.9

    users = np.tile(np.int32([0, 0, 0, 0, 1, 1, 1, 1]), (4, 1))
    items = np.tile(np.arange(1, 9, dtype=np.int32), (4, 1))
    items[1, 2] = 30
    outputs = run.best(items, users, training=False).numpy()
    assert np.flatnonzero(np.abs(outputs[0] - outputs[1]).max(axis=1) > 1e-5).tolist() == [2, 3]

    with pytest.raises(ValueError, match="other settings"):
        next_item.train(walks, next_item.Settings(), tmp_path)


@pytest.mark.slow
def test_one_row_per_user_finds_each_users_group_of_items(script):
    random = np.random.default_rng(0)
    liked = [user % 4 * 30 + random.permutation(30) for user in range(40)]
    pairs = np.array([[(user, item) for item in items] for user, items in enumerate(liked)])
    split = script("splits").Split(
        pairs[:, 5:].reshape(-1, 2), pairs[:, :5].reshape(-1, 2), 40, 120
    )
    per_user = script("per_user")
    assert per_user.run(split, per_user.Settings(batch_size=20, epochs=15))["ndcg@20"] > 0.9
