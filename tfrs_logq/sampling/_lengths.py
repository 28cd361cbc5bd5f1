"""Batches of windows that have about the same length, so that little of a step is padding."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _arguments
from tfrs_logq._keras.platform import keras

# JAX compiles a step for each length, so a further one has to save this share of the positions.
_LEAST_SAVING = 0.15


def batch_by_length(
    x: Any, y: Any, padding_id: int, *, positions: int = 1536, seed: int | None = None
) -> Any:
    """A dataset for `fit`, in which each batch is cut to one of a few lengths.

    An epoch has every row once, in new random batches. All batches of one length have one shape,
    so a short one is filled with rows whose targets are padding.

    Args:
        x: [S, T] item numbers that are padded at the end, as from `datasets.sequences`.
        y: The targets, [S, T] or [S]. Or a dict with those as `item_ids`, and with other arrays of
            S rows, such as `exclude_ids`, which are not cut.
        padding_id: The number that pads `x` and the targets.
        positions: The most that a batch may have, counted as its rows times its length.
        seed: Fixes the sequence of epochs.

    >>> x = np.array([[0, 9, 9, 9], [1, 9, 9, 9], [2, 3, 4, 5]])
    >>> batches = batch_by_length(x, np.where(x == 9, 9, x + 1), padding_id=9, positions=4)
    >>> sorted(batches[number][0].shape for number in range(len(batches)))
    [(1, 4), (2, 1)]
    """
    x = _arguments.matrix("x", x)
    given = y if isinstance(y, Mapping) else {"item_ids": y}
    arrays = {name: _arguments.array(f"y[{name!r}]", part) for name, part in given.items()}
    shapes = {name: part.shape for name, part in arrays.items()}
    has_all_rows = all(shape[:1] == x.shape[:1] for shape in shapes.values())
    if shapes.get("item_ids") not in (x.shape, x.shape[:1]) or not has_all_rows:
        raise ValueError(
            f"`y` must hold item ids of shape {x.shape} or {x.shape[:1]}, and {len(x)} rows of "
            f"anything else, got {shapes}."
        )
    padding_id = _arguments.integer("padding_id", padding_id, None)
    random = np.random.default_rng(None if seed is None else _arguments.integer("seed", seed, 0))
    return _LengthBatches(x, arrays, padding_id, _arguments.integer("positions", positions), random)


def groups_by_length(is_real: NDArray) -> dict[int, NDArray]:
    """A few lengths, each with the rows of [S, T] booleans that end within it and no shorter."""
    sizes = is_real.shape[1] - is_real[:, ::-1].argmax(1)
    sizes[~is_real.any(1)] = 1
    num_within = np.bincount(sizes).cumsum()  # for each length, the rows that it holds whole
    lengths = np.array([0, sizes.max()])
    options = np.arange(1, sizes.max() + 1)
    while True:
        # A new length shortens the rows between it and the next shorter one.
        places = np.searchsorted(lengths, options)
        shorter, longer = lengths[places - 1], lengths[places]
        savings = (num_within[options] - num_within[shorter]) * (longer - options)
        num_positions = np.diff(num_within[lengths]) @ lengths[1:]
        if savings.max() < _LEAST_SAVING * num_positions:
            break
        lengths = np.union1d(lengths, options[savings.argmax()])
    cut = lengths[np.searchsorted(lengths, sizes)]
    return {int(length): np.flatnonzero(cut == length) for length in lengths[1:]}


class _LengthBatches(keras.utils.Sequence):
    def __init__(self, x: NDArray, y: Any, padding_id: int, positions: int, random: Any) -> None:
        super().__init__()
        self._x, self._y, self._padding_id = x, y, padding_id
        self._positions, self._random = positions, random
        is_real = x != padding_id
        if y["item_ids"].ndim == 2:
            is_real |= y["item_ids"] != padding_id
        self._groups = groups_by_length(is_real)
        self.on_epoch_end()

    def on_epoch_end(self) -> None:
        batches = []
        for length, rows in self._groups.items():
            count = math.ceil(len(rows) / max(self._positions // length, 1))
            parts = np.array_split(self._random.permutation(rows), count)
            batches += [(length, len(parts[0]), part) for part in parts]
        batches = [batches[number] for number in self._random.permutation(len(batches))]
        # Keras 3 on TensorFlow takes the length for fixed unless the first two batches differ.
        lengths = [length for length, _, _ in batches]
        other = next((i for i, length in enumerate(lengths) if length != lengths[0]), 0)
        batches.insert(1, batches.pop(other))
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, number: int) -> tuple[NDArray, Any]:
        length, count, part = self._batches[number]
        # A filler repeats a real input, since a tower may give NaN for nothing but padding.
        rows = np.resize(part, count)
        y = {name: array[rows] for name, array in self._y.items()}
        y["item_ids"][len(part) :] = self._padding_id
        if y["item_ids"].ndim == 2:
            y["item_ids"] = y["item_ids"][:, :length]
        return self._x[rows, :length], y if len(y) > 1 else y["item_ids"]
