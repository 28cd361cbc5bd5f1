"""Reads the train/test splits that the benchmarks share."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import datasets

LAYOUTS: dict[str, dict[str, Any]] = {
    "train.txt": {"line_per_user": True},
    "train.tsv": {"user_column": "user_procid", "item_column": "item_procid"},
}


class Split(NamedTuple):
    """Interactions as [N, 2] arrays of (user, item), and the sizes of both index ranges."""

    train: NDArray[np.int64]
    test: NDArray[np.int64]
    num_users: int
    num_items: int


def read_split(folder: str | Path) -> Split:
    """The files may be below `folder`, which is where the published archives put them."""
    found = [path for name in LAYOUTS for path in Path(folder).rglob(name)]
    if len(found) != 1:
        raise FileNotFoundError(
            "`folder` must hold one train.txt or train.tsv, and its test file; "
            f"found {len(found)} in {folder}."
        )
    layout = LAYOUTS[found[0].name]
    train = datasets.load(found[0], **layout)
    test = datasets.load(found[0].with_stem("test"), like=train, **layout)
    return Split(train.pairs, test.pairs, test.num_users, test.num_items)


def with_validation(pairs: NDArray[np.int64], draw: int) -> tuple[NDArray, NDArray]:
    """Nine tenths of `pairs`, and a random tenth, which is drawn per user as in SL@K's code."""
    shuffled = np.random.default_rng(draw).random(len(pairs))
    is_held_out = np.argsort(np.lexsort((shuffled, pairs[:, 0]))) % 10 == 0
    return pairs[~is_held_out], pairs[is_held_out]
