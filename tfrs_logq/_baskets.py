"""The order of a basket's items, which training, the backtest and serving share."""

import numpy as np
from numpy.typing import NDArray

_ODD = np.uint64(0x9E3779B97F4A7C15)


def in_fixed_order(items: NDArray, baskets: NDArray) -> tuple[NDArray, NDArray]:
    """Each basket's items once, in an order that depends only on which they are.

    `baskets` numbers the basket of each of `items`. In the result, those numbers ascend from 0 with
    no gap. A history is cut at its start, so no item may come first in every basket.
    """
    size = int(items.max(initial=0)) + 1
    lines = np.sort(baskets.astype(np.int64) * size + items)
    baskets, items = np.divmod(lines[_is_first(lines)], size)
    baskets = _is_first(baskets).cumsum() - 1
    keys = _scrambled(items.astype(np.uint64))
    contents = np.bincount(baskets, keys >> 40).astype(np.uint64)
    ranks = _scrambled(keys + contents[baskets]) >> 32
    return items[np.argsort(baskets << 32 | ranks.astype(np.int64), kind="stable")], baskets


def _is_first(ordered: NDArray) -> NDArray:
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return is_first


def _scrambled(numbers: NDArray) -> NDArray:
    numbers = (numbers + 1) * _ODD
    return (numbers ^ numbers >> 32) * _ODD
