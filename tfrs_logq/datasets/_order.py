"""Puts the rows of a log in order."""

import numpy as np


def stable_order(keys: np.ndarray) -> np.ndarray:
    """`np.argsort(keys, kind="stable")`, several times as fast on integers."""
    position_bits = len(keys).bit_length()
    is_integer = keys.dtype.kind == "i" and len(keys) > 0
    if not is_integer or int(keys.max()) - int(keys.min()) >= 2 ** (63 - position_bits):
        return np.argsort(keys, kind="stable")
    # NumPy vectorises only its unstable sort. With the position in the low bits, no two keys tie.
    packed = np.subtract(keys, keys.min(), dtype=np.int64)
    packed <<= position_bits
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= 2**position_bits - 1
    return packed


def by_user_and_time(users: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Row numbers, by user, then by time, then as in the log."""
    if times is None:
        return stable_order(users)
    by_time = stable_order(times)
    return by_time[stable_order(users[by_time])]
