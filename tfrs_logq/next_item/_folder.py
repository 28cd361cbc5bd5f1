"""The folder that `fit` writes: an ONNX export, the Keras model for tomorrow, and the run before.

recommender.json, export-*/    The export, as in `_served.folder`.
model.keras                    The model of that same run.
previous/                      A whole folder of this kind, from the run before.
"""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrs_logq import _files
from tfrs_logq._served import folder as served
from tfrs_logq._served.folder import MANIFEST

MODEL, PREVIOUS = "model.keras", "previous"
# Publishing takes a few renames, so a lock that is this old belongs to a run that was killed.
_STALE_SECONDS = 60


def require_replaceable(folder: Path, num_rows: int, force: bool) -> None:
    """Raises if a run on this many rows must not go into `folder`."""
    served.require_writable(folder)
    names = [path.name for path in (folder / PREVIOUS).glob("*")]
    others = [name for name in names if name != MODEL and not served.is_subfolder(name)]
    is_foreign = {MODEL: not (folder / MANIFEST).exists(), PREVIOUS: others != [MANIFEST]}
    for name in filter(is_foreign.get, is_foreign):
        if (folder / name).exists():
            raise FileExistsError(
                f"{folder / name} is not from an earlier run, so it is not replaced. Move it, or "
                "choose another folder."
            )
    settings = served.settings_of(folder)
    # A folder of version 1 counted each row for the fallback.
    before = settings.get("total_count", 0) if (folder / MODEL).exists() else 0
    before = settings.get("metadata", {}).get("rows", before)
    if 2 * num_rows < before and not force:
        raise refusal(folder, f"The log has {num_rows:,} rows, and the last run had {before:,.0f}")


def refusal(folder: Path, reason: str) -> ValueError:
    return ValueError(
        f"{reason}, so {folder} stays as it is. To replace it, pass --force (force=True)."
    )


def require_savable(folder: Path, model: Any) -> None:
    """Before the training that a full disk, or one that HDF5 cannot lock, would waste."""
    with tempfile.TemporaryDirectory(prefix=_files.UNFINISHED, dir=_files.nearest(folder)) as trial:
        # While a run is written, its tables stand in the model, the tower and the item vectors.
        _files.require_room(trial, 4 * _files.size_of(model.weights))
        model.save_weights(Path(trial, "trial.weights.h5"))


@contextlib.contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """Gives a folder to write a run to. When the block ends, that run takes the old one's place."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_files.UNFINISHED, dir=folder) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        yield new
        with _locked(folder):
            _publish(new, folder, old)


def _publish(new: Path, folder: Path, old: Path) -> None:
    """The old model leaves before the export changes, so that not even a kill can mix two runs."""
    old.mkdir()
    if has_run := (folder / MANIFEST).exists():
        shutil.copyfile(folder / MANIFEST, old / MANIFEST)
    (subfolder,) = filter(served.is_subfolder, os.listdir(new))
    try:
        (new / subfolder).replace(folder / subfolder)
        if (folder / MODEL).exists():
            (folder / MODEL).replace(old / MODEL)
        (new / MANIFEST).replace(folder / MANIFEST)
        (new / MODEL).replace(folder / MODEL)
    finally:
        is_published = not (new / MANIFEST).exists()
        if (model := (new if is_published else old) / MODEL).exists():
            model.replace(folder / MODEL)
        if has_run and is_published:
            _keep(old, folder)
        served.delete_unused(folder)


def _keep(old: Path, folder: Path) -> None:
    """The new run is in place by now, so a damaged old one is no reason to fail."""
    with contextlib.suppress(OSError, ValueError):
        subfolder = served.checked_manifest(old)["subfolder"]
        (folder / subfolder).replace(old / subfolder)
        shutil.rmtree(folder / PREVIOUS, ignore_errors=True)
        old.replace(folder / PREVIOUS)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A folder as the lock, since some network file systems refuse `flock`."""
    lock, deadline = folder / ".publishing", time.monotonic() + _STALE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(FileExistsError):
            lock.mkdir()
            break
        time.sleep(0.05)
    try:
        yield
    finally:
        shutil.rmtree(lock, ignore_errors=True)
