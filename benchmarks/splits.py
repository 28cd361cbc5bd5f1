"""Reads the train/test splits that the benchmarks share."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Split(NamedTuple):
    """Interactions as [N, 2] arrays of (user, item), and the sizes of both index ranges."""

    train: NDArray[np.int64]
    test: NDArray[np.int64]
    num_users: int
    num_items: int


def read_split(folder: str | Path) -> Split:
    """Reads `train.txt` and `test.txt`, or `train.tsv` and `test.tsv`.

    A .txt line is a user's index and then the items'. A .tsv has a header, then one pair per line.
    The files may be one level below `folder`, which is where the published archives put them.
    """
    folder = Path(folder)
    for pattern in ("train.txt", "*/train.txt", "train.tsv", "*/train.tsv"):
        if found := list(folder.glob(pattern)):
            break
    if len(found) != 1:
        raise FileNotFoundError(
            "`folder` must hold one train.txt or train.tsv, and its test file; "
            f"found {len(found)} in {folder}."
        )
    train, test = _read_pairs(found[0]), _read_pairs(found[0].with_stem("test"))
    num_users, num_items = np.concatenate([train, test]).max(axis=0) + 1
    return Split(train, test, int(num_users), int(num_items))


def positions(pairs: NDArray[np.int64]) -> NDArray[np.float64]:
    """Where each row stands in its user's line, between 0 and 1. A user's rows are adjacent."""
    _, first, user, count = np.unique(
        pairs[:, 0], return_index=True, return_inverse=True, return_counts=True
    )
    return (np.arange(len(pairs)) - first[user] + 0.5) / count[user]


def _read_pairs(path: Path) -> NDArray[np.int64]:
    if path.suffix == ".tsv":
        return np.loadtxt(path, np.int64, skiprows=1, ndmin=2)
    lines = (line.split() for line in path.read_text().splitlines())
    pairs = [(int(fields[0]), int(item)) for fields in lines for item in fields[1:]]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)
