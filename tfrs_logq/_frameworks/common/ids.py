"""Ids as dense integers, the only kind there is without TensorFlow."""

from typing import Any, NoReturn

import keras
import numpy as np

from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.records import Array

_WORD = 2**32 - 1
_BACKEND = keras.backend.backend()


def as_array(name: str, value: Any) -> Array:
    if xp.is_array(value) or isinstance(value, keras.Variable):
        return xp.asarray(value)
    given = to_host(name, value)
    array = xp.asarray(given if hasattr(value, "shape") or given.dtype.kind != "f" else value)
    if xp.dtype(array) != given.dtype.name:
        _require_32_bits(name, given)
    return array


def uncut(name: str, data: Any) -> Any:
    if xp.dtype(keras.ops.convert_to_tensor(np.zeros(1, np.int64))) == "int64":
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
        f"{what}, but Keras cuts them to 32 bits on {_BACKEND!r}, and different ids would become "
        "one. Number them from 0, as `np.unique(ids, return_inverse=True)` does."
    )


def require_room(name: str, dtype: str, holder: str) -> None:
    if "64" not in dtype:
        what = f"`{name}` is {dtype}. {holder} holds strings or integers above 32 bits"
        raise ValueError(_too_wide(what))


def keys(ids: Array) -> Array:
    return xp.cast(ids, "int64")


def is_ragged(value: object) -> bool:
    return False


def maybe_ragged(name: str, value: Any) -> Any:
    rows = value if isinstance(value, list | tuple) else ()
    is_uneven = len({len(row) for row in rows if np.ndim(row)}) > 1
    if is_uneven or hasattr(value, "row_splits") or getattr(value, "is_nested", False):
        raise ValueError(
            f"`{name}` is ragged, which needs TensorFlow, but Keras runs on {_BACKEND!r}. Pad the "
            "lists to one length with an id that is no item's, as `datasets.histories` does."
        )
    return value


def _needs_tensorflow(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError("`as_array` and `maybe_ragged` refuse strings and ragged ids here.")


dense_index = pack_strings = unpack_strings = _needs_tensorflow


def to_host(name: str, value: Any) -> np.ndarray:
    value = maybe_ragged(name, value)
    ids = xp.to_numpy(value) if xp.is_array(value) else np.asarray(value)
    if ids.dtype.kind in "OSUT":
        raise ValueError(
            f"`{name}` must hold integers, got {ids.dtype}. Strings need TensorFlow, but Keras "
            f"runs on {_BACKEND!r}: number the items first, as `datasets.load` does."
        )
    return ids


def host_keys(ids: np.ndarray) -> np.ndarray:
    return to_host("padding_id", ids).astype(np.int64)


def host_unique(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(ids, return_inverse=True)


def random_below(limit: Array, count: int, seed: Array, stream: Array) -> Array:
    """The numbers that TensorFlow draws."""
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
