"""Ids as users give them, and as the dense integers that the rest works with.

`name` is the argument's, for errors. Only TensorFlow has strings and ragged ids.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrs_logq._frameworks import context, xp
from tfrs_logq._frameworks.records import Array

_WORD = 2**32 - 1

# Of ragged lists, [N, longest]: each entry's position in their `values`, or their number for none.
dense_index: Callable[[Any], Array]
# Of N strings: the [N, num_words] int64 words that hold their bytes, and their [N] lengths.
pack_strings: Callable[[Array, int], tuple[Array, Array]]
# `(words, starts, lengths)`: the strings at these byte offsets of a buffer of int64 words.
unpack_strings: Callable[[Array, Array, Array], Array]
# The distinct ids, and each id's position among them. Not where shapes are fixed.
unique: Callable[[Array], tuple[Array, Array]]


def _backend() -> str:
    return context.keras().backend.backend()


def as_array(name: str, value: Any) -> Array:
    if xp.is_array(value) or isinstance(value, context.keras().Variable):
        return xp.asarray(value)
    given = to_host(name, value)
    array = xp.asarray(given if hasattr(value, "shape") or given.dtype.kind != "f" else value)
    if xp.dtype(array) != given.dtype.name:
        _require_32_bits(name, given)
    return array


def with_overflow_check(name: str, data: Any) -> Any:
    """An array or a dataset that raises if `fit` would cut its integers to 32 bits."""
    if xp.dtype(context.keras().ops.convert_to_tensor(np.zeros(1, np.int64))) == "int64":
        return data
    if hasattr(data, "element_spec"):
        # Whoever has a `tf.data.Dataset` has TensorFlow.
        from tfrs_logq._frameworks.tf_data.ids import within_32_bits

        return within_32_bits(data, _too_wide(f"`{name}` holds integers above 32 bits"))
    if "int64" in str(getattr(data, "dtype", "")):
        _require_32_bits(name, xp.to_numpy(data))
    return data


def _require_32_bits(name: str, ids: np.ndarray) -> None:
    if ids.dtype.kind in "iu" and ids.size and not -(2**31) <= ids.min() <= ids.max() < 2**31:
        raise ValueError(_too_wide(f"`{name}` holds integers from {ids.min()} to {ids.max()}"))


def _too_wide(what: str) -> str:
    return (
        f"{what}, but Keras cuts them to 32 bits on {_backend()!r}, and different ids would become "
        "one. Number them from 0, as `np.unique(ids, return_inverse=True)` does."
    )


def require_room(name: str, dtype: str, holder: str) -> None:
    """Raises if ids of `dtype`, which meet 64-bit ones, may have been cut to 32 bits."""
    if "64" not in dtype:
        what = f"`{name}` is {dtype}. {holder} holds strings or integers above 32 bits"
        raise ValueError(_too_wide(what))


def keys(ids: Array) -> Array:
    """An int64 for each id: an integer's value, or a string's stable 63-bit fingerprint."""
    return xp.cast(ids, "int64")


def is_ragged(value: object) -> bool:
    return False


def maybe_ragged(name: str, value: Any) -> Any:
    """`value` as it is if it is ragged or dense; a sparse tensor or uneven lists as ragged."""
    rows = value if isinstance(value, list | tuple) else ()
    is_uneven = len({len(row) for row in rows if np.ndim(row)}) > 1
    if is_uneven or hasattr(value, "row_splits") or getattr(value, "is_nested", False):
        raise ValueError(
            f"`{name}` is ragged, which needs TensorFlow, but Keras runs on {_backend()!r}. Pad "
            "the lists to one length with an id that is no item's, as `datasets.histories` does."
        )
    return value


def positions(flags: Array) -> Array | None:
    """Where `flags` hold. None on a back end that cannot cut arrays to such a size."""
    return None


def to_host(name: str, value: Any) -> np.ndarray:
    """For filling a table. Strings are bytes objects."""
    value = maybe_ragged(name, value)
    ids = xp.to_numpy(value) if xp.is_array(value) else np.asarray(value)
    if ids.dtype.kind in "OSUT":
        raise ValueError(
            f"`{name}` must hold integers, got {ids.dtype}. Strings need TensorFlow, but Keras "
            f"runs on {_backend()!r}: number the items first, as `datasets.load` does."
        )
    return ids


def host_keys(ids: np.ndarray) -> np.ndarray:
    return to_host("padding_id", ids).astype(np.int64)


def host_unique(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(ids, return_inverse=True)


def random_below(limit: Array, count: int, seed: Array, stream: Array) -> Array:
    """TensorFlow's draws on every back end, so that a saved sampler goes on alike on each."""
    words = [part for number in (seed, stream) for part in (number & _WORD, (number >> 32) & _WORD)]
    mixed = _philox(words, [0x3EC8F720, 0x02461E29])
    draws = xp.cast(xp.arange(count), "int64")
    words = _philox([draws // 2, 0, *mixed[2:]], mixed[:2])
    low, high = (xp.where(xp.equal(draws % 2, 0), words[i], words[i + 2]) for i in (0, 1))
    return (high % limit * (2**32 % limit) + low) % limit


def _philox(counter: list[Array], key: list[Array]) -> list[Array]:
    """Philox4x32-10 (Salmon et al. 2011), with each 32-bit word in an int64."""
    for _ in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        words = (second >> 32) ^ counter[1] ^ key[0], second, (first >> 32) ^ counter[3] ^ key[1]
        counter = [word & _WORD for word in (*words, first)]
        key = [key[0] + 0x9E3779B9, key[1] + 0xBB67AE85]
    return counter
