"""An export takes effect whole or not at all, and a folder that is not whole is refused."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tfrs_logq import serving
from tfrs_logq._served import folder as served
from tfrs_logq._served import ids as served_ids

PINNED = Path(__file__).parent / "fixtures" / "history"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(PINNED, tmp_path / "shop")


def export(folder, scale):
    """The pinned export, with scores that tell which one it is."""
    settings, files = served.read(PINNED)
    files["item_vectors.npy"] = files["item_vectors.npy"] * scale
    served.write(folder, {**settings, "total_count": 4 / scale}, files)


def scale_of(shop):
    (from_vectors,) = shop.recommend(["a"], 1, exclude_seen=False).scores
    assert shop.recommend([], 1).scores == pytest.approx([from_vectors])
    return from_vectors


def subfolders(folder):
    return sorted(folder.glob("export-*"))


def edit(folder, **changes):
    manifest = json.loads((folder / "recommender.json").read_text())
    del manifest["checksum"]
    manifest.update(changes)
    manifest["checksum"] = served._checksum(manifest)
    (folder / "recommender.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("harm", ["missing", "empty", "cut", "flipped"])
def test_each_damaged_file_is_named(folder, harm):
    files = [file for file in folder.glob("*/*") if file.suffix != ".json"]
    assert len(files) > 8
    for file in files:
        whole = file.read_bytes()
        if harm == "missing":
            file.unlink()
        else:
            flipped = whole[:-1] + bytes([whole[-1] ^ 1])
            file.write_bytes({"empty": b"", "cut": whole[:-1], "flipped": flipped}[harm])
        with pytest.raises(ValueError, match=f"is damaged: .*{file.name}"):
            serving.load(folder)
        file.write_bytes(whole)


def test_a_damaged_manifest(folder):
    whole = (folder / "recommender.json").read_bytes()
    changed = whole.replace(b'"pads_before": false', b'"pads_before": true')
    for content in b"", b"[]", b"\xff", b"[" * 10**5, whole[:-9], changed:
        (folder / "recommender.json").write_bytes(content)
        with pytest.raises(ValueError, match=r"is damaged: recommender\.json"):
            serving.load(folder)


def test_a_newer_folder_and_no_folder(folder):
    edit(folder, version=3, files=None)
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        serving.load(folder)
    for path in folder / "nothing", folder.parent, folder / "recommender.json":
        with pytest.raises(FileNotFoundError, match='format="onnx"'):
            serving.load(path)


@pytest.mark.parametrize("name", ["../mine.npy", "../../mine.npy", "{}/mine.npy", "..", 7])
@pytest.mark.parametrize("field", ["subfolder", "files"])
def test_no_path_leads_out_of_the_folder(folder, field, name):
    name = name.format(folder.parent) if isinstance(name, str) else name
    mine = [folder / "mine.npy", folder.parent / "mine.npy"]
    for file in mine:
        np.save(file, 0)
    edit(folder, **{field: name if field == "subfolder" else {name: [0, 0]}})
    shutil.copy(folder / "recommender.json", subfolders(folder)[0] / "listing.json")
    with pytest.raises(ValueError, match="no part of an export"):
        serving.load(folder)
    export(folder, 2)
    assert all(file.exists() for file in mine)


def test_no_pickle_is_written_or_read(folder):
    settings, files = served.read(PINNED)
    with pytest.raises(ValueError, match="pickle"):
        served.write(folder, settings, {**files, "item_text.npy": np.array([{}])})
    path = subfolders(folder)[0] / "item_norms.npy"
    np.save(path, np.array([{}]))
    with path.open("rb") as file:
        edit(folder, files={path.name: served._stamp(file)})
    with pytest.raises(ValueError, match="allow_pickle=False"):
        serving.load(folder)


def test_a_server_keeps_its_export_while_the_next_replaces_it(folder):
    export(folder, 1)
    old = serving.load(folder)
    export(folder, 2)
    assert (scale_of(old), scale_of(serving.load(folder)), len(subfolders(folder))) == (1, 2, 1)


def test_a_load_that_is_overtaken_opens_the_new_export(folder, monkeypatch):
    def overtaken(path, *others):
        if path.name == "item_vectors.npy":
            monkeypatch.undo()
            export(folder, 3)
        return opened(path, *others)

    opened = served._opened
    monkeypatch.setattr(served, "_opened", overtaken)
    assert scale_of(serving.load(folder)) == 3


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_the_old_export(folder, error, monkeypatch):
    export(folder, 1)
    before, store, num_files = (
        sorted(folder.rglob("*")),
        served._store,
        len(served.read(folder)[1]),
    )
    for step in range(num_files + 2):
        steps_left = iter(range(step, -1, -1))

        def failing(*arguments, steps_left=steps_left):
            stamp = store(*arguments)
            if not next(steps_left):
                raise error
            return stamp

        monkeypatch.setattr(served, "_store", failing)
        with pytest.raises(type(error)):
            export(folder, 2)
        assert sorted(folder.rglob("*")) == before
    assert scale_of(serving.load(folder)) == 1


def test_an_export_does_not_disturb_one_that_is_being_written(folder, monkeypatch):
    def interleaved(subfolder):
        monkeypatch.undo()
        export(folder, 2)
        assert scale_of(serving.load(folder)) == 2

    monkeypatch.setattr(served, "_sync", interleaved)
    export(folder, 3)
    assert (scale_of(serving.load(folder)), len(subfolders(folder))) == (3, 1)


def test_an_abandoned_export_is_cleared_away_and_cannot_publish(folder, monkeypatch):
    def stalled(subfolder):
        monkeypatch.undo()
        os.utime(subfolder / "pending.json", (0, 0))
        export(folder, 2)

    monkeypatch.setattr(served, "_sync", stalled)
    with pytest.raises(FileNotFoundError):
        export(folder, 3)
    assert (scale_of(serving.load(folder)), len(subfolders(folder))) == (2, 1)


def test_exports_and_loads_at_once(folder):
    def work(number):
        return export(folder, number) if number % 2 else scale_of(serving.load(folder))

    export(folder, 1)
    with ThreadPoolExecutor(6) as pool:
        scales = list(pool.map(work, range(60)))[::2]
    assert set(scales) <= set(range(1, 60, 2)) and len(subfolders(folder)) == 1


def test_files_of_others_are_never_deleted(folder):
    (old,) = subfolders(folder)
    backup = shutil.copytree(old, folder / f"export-{'0' * 16}")
    (folder / f"export-{'1' * 16}").mkdir()
    mine = [folder / "model.keras", old / "notes.npy", folder / f"export-{'1' * 16}" / "a.npy"]
    for file in mine:
        file.write_text("mine")
    export(folder, 2)
    assert [file.read_text() for file in mine] == ["mine"] * 3
    assert list(old.iterdir()) == [old / "notes.npy"] and (backup / "item_vectors.npy").exists()

    (folder / "recommender.json").write_text('{"mine": 1}')
    with pytest.raises(FileExistsError, match="not the file of an earlier export"):
        export(folder, 3)
    with pytest.raises(NotADirectoryError):
        export(folder / "model.keras", 3)
    with pytest.raises(ValueError, match="needs a local folder"):
        served.require_writable("scheme://shop")
    assert (folder / "recommender.json").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    "ids",
    [
        np.array(["", "a\0", "a", "é\n", "\udc80", "007", "7", "x" * 999], object),
        np.array([-(2**63), 2**63 - 1, 0, -1]),
        np.array([2**64 - 1, 2**63, 5], np.uint64),
    ],
)
@pytest.mark.parametrize("few", [0, 100], ids=["mapped", "dict"])
def test_any_id_goes_in_and_comes_out(ids, few, monkeypatch):
    monkeypatch.setattr(served_ids, "_FEW_IDS", few)
    index = served_ids.Index("items", served_ids.index_files("items", ids, gives_ids=True))
    rows = index.rows("x", [*ids.tolist(), 2**64, -(2**63) - 1, -5, "none"])
    assert rows == [*range(len(ids)), -1, -1, -1, -1]
    assert index.ids(np.arange(len(ids))) == ids.tolist()
    assert index.rows("x", []) == []


def test_a_large_catalogue_is_mapped_and_not_read(folder, monkeypatch):
    monkeypatch.setattr(served, "_MAPPED_FROM_BYTES", 2**20)
    count, (settings, files) = 300_000, served.read(PINNED)
    ids = np.array([*"abcd", *map(str, range(4, count))], object)
    files |= served_ids.index_files("items", ids, gives_ids=True)
    for name in "item_vectors.npy", "item_norms.npy", "item_bias.npy", "item_counts.npy":
        files[name] = np.resize(files[name], (count, *files[name].shape[1:]))
    served.write(folder, {**settings, "has_copies": True}, files)
    tracemalloc.start()
    try:
        shop = serving.load(folder)
        answer = shop.recommend(["a"], 3)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert answer.ids == ["4", "8", "12"] and held < count


@pytest.mark.parametrize("has_runtime", [True, False])
def test_it_runs_with_nothing_else_installed(has_runtime):
    absent = ["keras", "tensorflow", "scipy", "pandas", "onnx"] + ["onnxruntime"] * (
        not has_runtime
    )
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import tfrs_logq; "
        f"print(tfrs_logq.serving.load({str(PINNED)!r}).recommend(['a'], 2).ids)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "['b', 'c']\n" if has_runtime else "pip install onnxruntime" in run.stderr


@pytest.mark.parametrize("stored", [["1060.0", "e\u0301"], ["1060", "\xe9"]])
def test_an_id_is_found_under_either_spelling_and_given_back_as_it_was_stored(stored):
    files = served_ids.index_files("items", np.array(stored, object), gives_ids=True)
    index = served_ids.Index("items", files)
    assert index.rows("x", [1060, "1060", "1060.0", "\xe9", "e\u0301", "7"]) == [0, 0, 0, 1, 1, -1]
    assert index.ids(np.arange(2)) == stored
