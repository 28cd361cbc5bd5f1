"""Replacing one run by the next. The runs here are the pinned export and a line of text."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.next_item.logs import log_of, walks
from tests.serving.test_counts import FIXTURES
from tfrs_logq import next_item, serving
from tfrs_logq._served import folder as served
from tfrs_logq.next_item import _folder

pytestmark = pytest.mark.keras2


def publish(folder, name, rows=1000):
    settings, files = served.read(FIXTURES / "blend")
    with _folder.publishing(folder) as draft:
        served.write(draft, settings | {"metadata": {"rows": rows, "name": name}}, files)
        (draft / "model.keras").write_text(name)


def run_in(folder):
    name = serving.load(folder).metadata["name"]
    assert (folder / "model.keras").read_text() == name
    return name


def test_the_run_before_is_kept_whole_and_no_other(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for name in "abc":
        publish(tmp_path, name)
    assert (run_in(tmp_path), run_in(tmp_path / "previous")) == ("c", "b")
    names = [name.split("-")[0] for name in sorted(os.listdir(tmp_path))]
    assert names == ["export", "model.keras", "notes.txt", "previous", "recommender.json"]
    # The manual's way back.
    shutil.copytree(tmp_path / "previous", tmp_path, dirs_exist_ok=True)
    assert run_in(tmp_path) == "b"


@pytest.mark.parametrize("is_after", [False, True])
@pytest.mark.parametrize("step", range(1, 8))
def test_an_interrupt_at_any_rename_leaves_one_runs_model_and_export(
    tmp_path, monkeypatch, step, is_after
):
    publish(tmp_path, "old")
    replace, calls = os.replace, []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) != step or is_after:
            replace(*arguments)
        # What a kill would leave at this point.
        assert not (tmp_path / "model.keras").exists() or run_in(tmp_path)
        if len(calls) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, "new")
    assert run_in(tmp_path) == ("new" if step + is_after > 4 else "old")


def test_runs_that_end_at_once_are_not_mixed(tmp_path):
    for _ in range(5):
        threads = [threading.Thread(target=publish, args=(tmp_path, name)) for name in "abcd"]
        for act in threading.Thread.start, threading.Thread.join:
            list(map(act, threads))
        assert run_in(tmp_path) != run_in(tmp_path / "previous")


def test_a_log_with_less_than_half_the_rows_is_refused(tmp_path):
    publish(tmp_path, "good", rows=721)
    with pytest.raises(ValueError, match=r"has 360 rows, and the last run had 721.*--force"):
        next_item.fit(log_of(walks(range(60))), tmp_path)
    assert run_in(tmp_path) == "good"
    _folder.require_replaceable(tmp_path, 360, force=True)
    _folder.require_replaceable(tmp_path, 361, force=False)


def test_a_folder_of_ones_own_named_previous_is_not_replaced(tmp_path):
    publish(tmp_path, "a")
    publish(tmp_path, "b")
    (tmp_path / "previous" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="previous is not from an earlier run"):
        next_item.fit(log_of(walks(range(200))), tmp_path)


def test_a_full_disk_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**16))
    monkeypatch.delattr("tfrs_logq.next_item._training.Trainer")
    with pytest.raises(OSError, match=r"has 0\.1 MiB free"):
        next_item.fit(log_of(walks(range(60))), tmp_path / "shop")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(("asked", "expected"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_unless_the_environment_asks_for_it(asked, expected):
    code = (
        "import os, sys; sys.modules['keras'] = None; from tfrs_logq import serving; "
        "serving.load(sys.argv[1]); print(os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    command = [sys.executable, "-c", code, FIXTURES / "blend"]
    assert subprocess.check_output(command, env=asked, text=True).strip() == expected
