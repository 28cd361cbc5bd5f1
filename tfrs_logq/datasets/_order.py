"""Puts the rows of a log in order."""

import math

import numpy as np
from scipy import sparse

_MAX_DIGIT_BITS = 20


def stable_order(keys: np.ndarray) -> np.ndarray:
    """`np.argsort(keys, kind="stable")`, by radix sort where NumPy would compare integers."""
    if keys.dtype.kind != "i" or (keys[1:] >= keys[:-1]).all():
        return np.argsort(keys, kind="stable")
    # Unsigned, so that a difference that overflows is still right.
    keys = np.subtract(keys, keys.min(), dtype=np.int64).view(np.uint64)
    bits = int(keys.max()).bit_length()
    digit_bits = math.ceil(bits / math.ceil(bits / _MAX_DIGIT_BITS))
    order = np.arange(len(keys), dtype=np.int32 if len(keys) < 2**31 - 1 else np.int64)
    for shift in range(0, bits, digit_bits):
        digits = (keys >> shift).astype(np.int32) & (2**digit_bits - 1)
        order = _counting_sort(order, digits[order] if shift else digits, 2**digit_bits)
    return order


def _counting_sort(values: np.ndarray, digits: np.ndarray, base: int) -> np.ndarray:
    # SciPy's change of format is one: column j holds its one value in row `digits[j]`.
    columns = np.arange(len(values) + 1, dtype=values.dtype)
    return sparse.csc_array((values, digits, columns), shape=(base, len(values))).tocsr().data


def by_user_and_time(users: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Row numbers, by user, then by time, then as in the log."""
    if times is None:
        return stable_order(users)
    by_time = stable_order(times)
    return by_time[stable_order(users[by_time])]
