"""The folder that `fit` writes: an ONNX export, and the Keras model for tomorrow.

The model's file also records what it has learnt, in two members whose names and contents are a
saved format. Inside that file, the record can't get out of step with the weights.
"""

import json
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _files, counting, datasets
from tfrs_logq._served import folder as export
from tfrs_logq._served.ids import hashes

MODEL, _PAIRS, _RUN = "model.keras", "tfrs_logq_learnt_pairs_1.npy", "tfrs_logq_run_1.json"


class Record(NamedTuple):
    """What a model has learnt, in its own run and in those that it started from."""

    pairs: NDArray[np.uint64] | None  # as hashes; None if that is unknown
    latest_time: float | None = None
    weights: dict[str, counting.Weights] = {}  # noqa: RUF012

    def is_unlearnt(self, baskets: datasets.Baskets, pairs: NDArray) -> NDArray:
        """For each line."""
        if baskets.times is not None and self.latest_time is not None:
            return baskets.per_line(baskets.times > self.latest_time)
        if self.pairs is None or not len(self.pairs):
            return np.full(len(pairs), self.pairs is not None)
        return self.pairs.take(self.pairs.searchsorted(pairs), mode="clip") != pairs

    def after(
        self, baskets: datasets.Baskets, pairs: NDArray, weights: dict[str, counting.Weights]
    ) -> "Record":
        if self.pairs is None:
            return Record(None, None, weights)
        latest = None
        if baskets.times is not None:
            latest = baskets.times.max(initial=self.latest_time or baskets.times[0]).item()
        return Record(distinct(np.r_[self.pairs, pairs]), latest, weights)


NOTHING_LEARNT = Record(np.zeros(0, np.uint64))


def pair_hashes(log: datasets.Interactions, baskets: datasets.Baskets) -> NDArray[np.uint64]:
    """One for each line. They go by the ids, since the numbers change from day to day."""
    users, items = (hashes(map(str, ids)) for ids in (log.user_ids, log.item_ids))
    users = baskets.per_line(users[baskets.users])
    return (users * np.uint64(0x9E3779B97F4A7C15)) ^ items[baskets.items]


def distinct(values: NDArray) -> NDArray:
    """`np.unique` hashes, which on millions of integers is many times slower than this."""
    ordered = np.sort(values)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]]


def model_file(path: str | os.PathLike[str]) -> Path:
    """For a folder that `fit` wrote, or a `.keras` file."""
    file = Path(path, MODEL) if Path(path).is_dir() else Path(path)
    if not zipfile.is_zipfile(file):
        problem = "is no whole `.keras` file" if file.exists() else "does not exist"
        raise ValueError(f"A warm start needs the folder of an earlier run, but {file} {problem}.")
    return file


def read_record(file: Path) -> Record:
    """A file that Keras has saved since, perhaps after training on other rows, has none."""
    with zipfile.ZipFile(file) as archive:
        run = json.loads(archive.read(_RUN)) if _RUN in archive.namelist() else {}
        pairs = np.load(archive.open(_PAIRS)) if _PAIRS in archive.namelist() else None
    weights = {kind: counting.Weights(**own) for kind, own in run.get("weights", {}).items()}
    return Record(pairs, run.get("latest_time"), weights)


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


def write(
    folder: Path, model: Any, baskets: datasets.Baskets, blend: counting.Blend, record: Record
) -> None:
    """Nothing old is replaced until both new parts are whole."""
    with _files.replacing(folder / MODEL) as draft:
        model.save(draft)
        with zipfile.ZipFile(draft, "a") as archive:
            weights = {kind: own._asdict() for kind, own in record.weights.items()}
            archive.writestr(
                _RUN, json.dumps({"latest_time": record.latest_time, "weights": weights})
            )
            if record.pairs is not None:
                with archive.open(_PAIRS, "w", force_zip64=True) as member:
                    np.save(member, record.pairs)
        counts = np.bincount(baskets.items, minlength=baskets.num_items)
        recommender = model.recommender(range(len(counts)), counts=counts)
        recommender.export(folder, format="onnx", blend=blend)
