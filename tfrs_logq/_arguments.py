"""Checks of plain Python arguments, such as a constructor's."""

import math
import numbers
from typing import Any, Literal

# Positions in an array are int32.
LONGEST = 2**31 - 1


def integer(name: str, value: Any, minimum: int | None = 1) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_integer or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise ValueError(f"`{name}` must be an integer{bound}, got {value!r}.")
    return int(value)


def size(name: str, value: Any) -> int:
    """The length of an array that we will make."""
    if integer(name, value) > LONGEST:
        raise ValueError(f"`{name}` must be at most {LONGEST:,}, got {value!r}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a positive, finite number, got {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise ValueError(f"`{name}` must be True or False, got {value!r}.")
    return bool(value)


def flag_or_auto(name: str, value: Any) -> bool | Literal["auto"]:
    if value not in (True, False, None, "auto"):
        raise ValueError(f'`{name}` must be True, False or "auto", got {value!r}.')
    return "auto" if value == "auto" else bool(value)


def limit(name: str, value: Any) -> int | None:
    """A positive integer, or None for no limit, as 0 and less also mean."""
    return None if value is None else max(integer(name, value, None), 0) or None


def optional_id(name: str, value: Any) -> int | str | None:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if not isinstance(value, str | bytes | None):
        raise ValueError(f"`{name}` must be an integer, a string or None, got {value!r}.")
    return value.decode() if isinstance(value, bytes) else value


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {choices}, got {value!r}.")
    return value
