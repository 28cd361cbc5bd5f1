"""Pads histories to a few lengths, where each length would be compiled and kept for good."""

from typing import Any

import numpy as np

from tfrs_logq._keras import specs
from tfrs_logq._keras.specs import Nest, Path
from tfrs_logq.models import _data
from tfrs_logq.models._sides import QuerySide


class Lengths:
    """It pads only for a tower that has been seen to ignore the padding."""

    def __init__(self, side: QuerySide) -> None:
        self._side, self._ignores_padding = side, dict[int, bool]()

    def padded(self, x: Nest) -> Nest:
        host = specs.mapped(_data.values, x)
        trained, leaves = specs.leaves(self._side.inputs), specs.leaves(host)
        if leaves.keys() != trained.keys() or not (fills := self._side.positions.histories(host)):
            return x
        history = next(iter(fills))
        length, usual = leaves[history].shape[1], trained[history].shape[:1]
        target = usual[0] if usual and length <= (usual[0] or 0) else 1 << (length - 1).bit_length()
        fills = {
            path: fills.get(path, 0)
            for path, leaf in leaves.items()
            if trained[path].shape[:1] == usual and leaf.shape[1:2] == (length,)
        }
        real = np.argwhere(leaves[history] != fills.get(history, 0))
        if target == length or not fills or not len(real):
            return x
        if target not in self._ignores_padding:
            row, position = real[0]
            self._ignores_padding[target] = self._try_padding(host, fills, row, position, target)
        return _padded(host, fills, target) if self._ignores_padding[target] else x

    def _try_padding(
        self, x: Nest, fills: dict[Path, Any], row: int, position: int, length: int
    ) -> bool:
        """Whether a history of one id gives the same vector when it is padded to `length`."""
        one = specs.mapped_with_paths(
            lambda path, leaf: leaf[[row]][:, [position]] if path in fills else leaf[[row]], x
        )
        side = self._side
        try:
            alone, padded = (side.run(side.for_search, _padded(one, fills, n)) for n in (1, length))
        except Exception:  # The tower does not take these lengths.
            return False
        alone, padded = np.asarray(alone), np.asarray(padded)
        return bool(abs(alone - padded).max() < 1e-5 * abs(alone).max())


def _padded(x: Nest, fills: dict[Path, Any], length: int) -> Nest:
    def pad(path: Path, leaf: np.ndarray) -> np.ndarray:
        if path not in fills:
            return leaf
        longer = np.full((len(leaf), length, *leaf.shape[2:]), fills[path], leaf.dtype)
        longer[:, : leaf.shape[1]] = leaf
        return longer

    return specs.mapped_with_paths(pad, x)
