"""Checks of plain Python arguments and of arrays on the host. They need NumPy alone."""

import math
import numbers
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

# Positions in an array are int32.
LONGEST = 2**31 - 1
# More empty slots in a search's results would only waste gigabytes.
MAX_EMPTY_SLOTS = 10**8


def is_integer(value: Any) -> bool:
    return isinstance(value, int | numbers.Integral) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def integer(name: str, value: Any, minimum: int | None = 1) -> int:
    if not is_integer(value) or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise ValueError(f"`{name}` must be an integer{bound}, got {value!r}.")
    return int(value)


def size(name: str, value: Any) -> int:
    """A positive integer that is small enough to be the length of an array."""
    if integer(name, value) > LONGEST:
        raise ValueError(f"`{name}` must be at most {LONGEST:,}, got {value!r}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    if not _is_finite(value) or value <= 0:
        raise ValueError(f"`{name}` must be a positive, finite number, got {value!r}.")
    return float(value)


def finite_number(name: str, value: Any) -> float:
    if not _is_finite(value):
        raise ValueError(f"`{name}` must be a finite number, got {value!r}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not _is_finite(value) or not 0 < value < 1:
        raise ValueError(f"`{name}` must be above 0 and below 1, got {value!r}.")
    return float(value)


def instance(name: str, value: Any, kinds: Any, expected: str) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"`{name}` must be {expected}, got {type(value).__name__}.")


def flag(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise ValueError(f"`{name}` must be True or False, got {value!r}.")
    return bool(value)


def flag_or_auto(name: str, value: Any) -> bool | Literal["auto"]:
    if value not in (True, False, None, "auto"):
        raise ValueError(f'`{name}` must be True, False or "auto", got {value!r}.')
    return "auto" if value == "auto" else bool(value)


def limit(name: str, value: Any) -> int | None:
    """A positive integer that suits arithmetic in int32. None, 0 or less give None: no limit."""
    if value is None or integer(name, value, minimum=None) <= 0:
        return None
    return min(int(value), 2**30)


def optional_id(name: str, value: Any) -> int | str | None:
    if is_integer(value):
        return int(value)
    if not isinstance(value, str | bytes | None):
        raise ValueError(f"`{name}` must be an integer, a string or None, got {value!r}.")
    return value.decode() if isinstance(value, bytes) else value


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {choices}, got {value!r}.")
    return value


def list_length(name: str, value: Any, num_queries: int, num_candidates: int) -> int:
    """The length of each query's list of results, which may exceed the catalogue."""
    length = integer(name, value)
    if num_queries * (length - num_candidates) > MAX_EMPTY_SLOTS:
        raise ValueError(
            f"`{name}` may exceed the number of candidates, {num_candidates}, by at most "
            f"{MAX_EMPTY_SLOTS:,} empty slots over all queries, got {length}."
        )
    return length


def array(name: str, value: Any, kinds: str = "iuf") -> NDArray:
    """Numbers from a list, or from any framework's array on any device. It avoids a copy."""
    if type(value) is np.ndarray and value.dtype.kind in kinds and value.dtype.isbuiltin == 1:
        return value
    expected = f"`{name}` must be a rectangular array, eager tensor or variable of real numbers"
    try:
        if hasattr(value, "detach"):  # NumPy takes only plain CPU tensors, and no bfloat16.
            value = value.detach().cpu()
            value = value.float() if "bfloat16" in str(value.dtype) else value
        result = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    except (ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(f"{expected}, got {type(value).__name__} ({error}).") from error
    if result.dtype.name == "bfloat16":  # NumPy does not count it among the floats.
        return result.astype(np.float32)
    if result.dtype.kind not in kinds:
        raise ValueError(f"{expected}, got {type(value).__name__} of dtype {result.dtype}.")
    return result


def matrix(name: str, value: Any) -> NDArray:
    result = array(name, value)
    if result.ndim != 2 or not result.size:
        raise ValueError(
            f"`{name}` must have shape [rows, width], neither 0, got shape {result.shape}."
        )
    return result


def finite(name: str, values: NDArray, dtype: DTypeLike) -> NDArray:
    """`values` in `dtype`, in which none may be NaN or infinite."""
    with np.errstate(over="ignore"):
        cast = values.astype(dtype, copy=False)
    # Checking only the minimum and the maximum needs no temporary array.
    if cast.size and not np.isfinite([cast.min(), cast.max()]).all():
        place = np.unravel_index(np.isfinite(cast).argmin(), cast.shape)
        raise ValueError(
            f"`{name}` must be finite in {cast.dtype}, got {values[place]} in row {place[0]}."
        )
    return cast


def one_each(name: str, value: Any, count: int, what: str, dtype: DTypeLike) -> NDArray:
    """A finite number for each of `count` things, such as each "candidate"."""
    values = array(name, value)
    if values.shape != (count,):
        raise ValueError(
            f"`{name}` must have shape ({count},), one number per {what}, got shape {values.shape}."
        )
    return finite(name, values, dtype)


def amounts(name: str, value: Any, count: int, what: str) -> NDArray:
    """Like `one_each`, for float64 counts or weights of at least 0."""
    values = one_each(name, value, count, what, np.float64)
    if (values < 0).any():
        raise ValueError(f"`{name}` must be at least 0, got {values.min():g}.")
    return values
