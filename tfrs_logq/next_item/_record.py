"""What a model has learnt, so that a warm run is not judged on it.

The record is in two members of the model's own file, where it can't get out of step with the
weights. Their names and contents are a saved format.
"""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _files, counting, datasets
from tfrs_logq._served.ids import hashes
from tfrs_logq._spelling import other_spelling, spelled
from tfrs_logq.next_item._folder import MODEL

_PAIRS, _RUN = "tfrs_logq_learnt_pairs_1.npy", "tfrs_logq_run_1.json"


class Record(NamedTuple):
    """What a model has learnt, in its own run and in those that it started from."""

    pairs: NDArray[np.uint64] | None  # as hashes; None if that is unknown
    latest_time: float | None = None
    weights: dict[str, counting.Weights] = {}  # noqa: RUF012

    def unlearnt(
        self, log: datasets.Interactions, baskets: datasets.Baskets
    ) -> tuple[NDArray, bool]:
        """Which lines the model has certainly not learnt, and whether repeats can be among them."""
        if self.pairs is None or not len(self.pairs):
            return np.full(len(baskets.items), self.pairs is not None), self.pairs is not None
        # An earlier release hashed the ids as the log spelled them.
        spellings = itertools.product((spelled, other_spelling), repeat=2)
        every = (pair_hashes(log, baskets, *pair) for pair in spellings)
        learnt = self.pairs
        is_new = np.all([learnt.take(learnt.searchsorted(x), mode="clip") != x for x in every], 0)
        if baskets.times is None or self.latest_time is None:
            return is_new, False
        is_later = baskets.per_line(baskets.times > self.latest_time)
        # The times tell nothing if one was far in the future, or if they count each user's orders.
        return (is_later, True) if 2 * is_later[is_new].sum() >= is_new.sum() else (is_new, False)

    def ends_later(self, baskets: datasets.Baskets) -> bool:
        if baskets.times is None or self.latest_time is None:
            return False
        return bool(self.latest_time > baskets.times.max())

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


def pair_hashes(
    log: datasets.Interactions,
    baskets: datasets.Baskets,
    of_user: Callable[[str], str] = spelled,
    of_item: Callable[[str], str] = spelled,
) -> NDArray[np.uint64]:
    """One for each line. They go by the ids, since the numbers change from day to day."""
    users = hashes(of_user(str(user)) for user in log.user_ids)
    items = hashes(of_item(str(item)) for item in log.item_ids)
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


def read(file: Path) -> Record:
    """A file that Keras has saved since, perhaps after training on other rows, has none."""
    with zipfile.ZipFile(file) as archive:
        run = json.loads(archive.read(_RUN)) if _RUN in archive.namelist() else {}
        pairs = np.load(archive.open(_PAIRS)) if _PAIRS in archive.namelist() else None
    weights = {kind: counting.Weights(**own) for kind, own in run.get("weights", {}).items()}
    return Record(pairs, run.get("latest_time"), weights)


def add_to(file: Path, record: Record) -> None:
    weights = {kind: own._asdict() for kind, own in record.weights.items()}
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(_RUN, json.dumps({"latest_time": record.latest_time, "weights": weights}))
        if record.pairs is not None:
            with archive.open(_PAIRS, "w", force_zip64=True) as member:
                np.save(member, record.pairs)


@contextlib.contextmanager
def left_out(file: Path, beside: Path | None) -> Iterator[Path]:
    """A copy without the record, with which Keras would unpack all into the temporary folder."""
    with tempfile.TemporaryDirectory(prefix=_files.UNFINISHED, dir=beside) as folder:
        with zipfile.ZipFile(file) as source, zipfile.ZipFile(Path(folder, MODEL), "w") as copy:
            for name in set(source.namelist()) - {_PAIRS, _RUN}:
                with source.open(name) as given, copy.open(name, "w", force_zip64=True) as member:
                    shutil.copyfileobj(given, member)
        yield Path(folder, MODEL)
