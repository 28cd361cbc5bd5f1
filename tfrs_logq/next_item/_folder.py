"""The folder that `fit` writes: an ONNX export, and the Keras model for tomorrow.

The model's file also lists the (user, item) pairs that it has learnt, as 64-bit hashes. Inside
that file, the list can't get out of step with the weights. Its name and hash are a saved format.
"""

import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import datasets
from tfrs_logq._served import folder as export
from tfrs_logq._served.ids import hashes

MODEL, _LEARNT = "model.keras", "tfrs_logq_learnt_pairs_1.npy"


def pair_hashes(log: datasets.Interactions) -> NDArray[np.uint64]:
    """One for each row. They go by the ids, since the numbers change from day to day."""
    users, items = (hashes(map(str, ids)) for ids in (log.user_ids, log.item_ids))
    return (users[log.pairs[:, 0]] * np.uint64(0x9E3779B97F4A7C15)) ^ items[log.pairs[:, 1]]


def model_file(path: str | os.PathLike[str]) -> Path:
    """For a folder that `fit` wrote, or a `.keras` file."""
    file = Path(path, MODEL) if Path(path).is_dir() else Path(path)
    if not zipfile.is_zipfile(file):
        problem = "is no whole `.keras` file" if file.exists() else "does not exist"
        raise ValueError(f"A warm start needs the folder of an earlier run, but {file} {problem}.")
    return file


def learnt_pairs(file: Path) -> NDArray[np.uint64] | None:
    """None for a file that Keras has saved since, perhaps after training on other rows."""
    with zipfile.ZipFile(file) as archive:
        if _LEARNT not in archive.namelist():
            return None
        with archive.open(_LEARNT) as member:
            return np.load(member, allow_pickle=False)


def require_writable(folder: Path) -> None:
    export.require_writable(folder)
    if (folder / MODEL).exists() and not (folder / export.MANIFEST).exists():
        raise FileExistsError(
            f"{folder / MODEL} is not from an earlier run, so it is not replaced. Move it, or "
            "choose another folder."
        )
    nearest = next(filter(Path.exists, (folder, *folder.absolute().parents)))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(f"Nothing can be written to {folder}: {error.strerror}.") from error


def write(folder: Path, model: Any, counts: NDArray, learnt: NDArray[np.uint64] | None) -> None:
    """Nothing old is replaced until both new parts are whole."""
    from tfrs_logq._files import replacing

    with replacing(folder / MODEL) as draft:
        model.save(draft)
        if learnt is not None:
            with (
                zipfile.ZipFile(draft, "a") as file,
                file.open(_LEARNT, "w", force_zip64=True) as f,
            ):
                np.save(f, learnt)
        # The model's own counts lack each user's first row, which is what a stranger will choose.
        model.recommender(range(len(counts)), counts=counts).export(folder, format="onnx")
