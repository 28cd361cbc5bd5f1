"""Cuts baskets into the windows that the encoder trains on."""

import numpy as np
from numpy.typing import NDArray

from tfrs_logq.datasets import Baskets


def draw(
    baskets: Baskets, length: int, is_trained: NDArray, random: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """[S, length] inputs and targets. Each line's target is a random item of the next basket.

    A basket that is not trained on is no target. It may still be an input, after the last target,
    so that every draw has the same shapes and JAX compiles nothing anew.
    """
    has_next = np.r_[baskets.users[1:] == baskets.users[:-1], False]
    numbers = baskets.per_line(np.arange(len(has_next)))
    # A basket's order means nothing, so each epoch sees another.
    lines = np.argsort(numbers + random.random(len(numbers)) / 2, kind="stable")
    lines = lines[has_next[numbers]]
    users, following = baskets.users[numbers[lines]], numbers[lines] + 1
    targets = baskets.items[baskets.starts[following] + random.integers(baskets.sizes[following])]

    # A long history is cut from its end, so that the latest window is full.
    remaining = np.bincount(users).cumsum()[users] - np.arange(len(lines))
    is_first = (np.diff(users, prepend=-1) > 0) | (remaining % length == 0)
    windows = is_first.cumsum() - 1
    places = windows, np.arange(len(lines)) - np.flatnonzero(is_first)[windows]
    x, y = np.full((2, windows[-1] + 1, length), baskets.num_items, np.int32)
    x[places] = baskets.items[lines]
    y[places] = np.where(is_trained[following], targets, baskets.num_items)
    return x, y
