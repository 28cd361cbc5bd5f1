"""Records: tuples and named tuples, nested at will, of arrays and `None`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

# A framework's array or, in a public signature, what converts to one.
Array: TypeAlias = Any
# A Python integer. Where TensorFlow traces without sizes, a scalar that no array's values affect.
Size: TypeAlias = Any
Record = TypeVar("Record")


def map_arrays(function: Callable[..., Array], *records: Record) -> Record:
    """`function` on the corresponding arrays of `records`."""
    first: Any = records[0]
    if not isinstance(first, tuple):
        return None if first is None else function(*records)  # type: ignore[return-value]
    parts = [map_arrays(function, *fields) for fields in zip(*records, strict=True)]  # type: ignore[call-overload]
    return getattr(first, "_make", tuple)(parts)


def arrays_of(record: object) -> list[Array]:
    found: list[Array] = []
    map_arrays(found.append, record)
    return found


def refilled(record: Record, arrays: Iterable[Array]) -> Record:
    """`record`, with `arrays` in place of its own."""
    remaining = iter(arrays)
    return map_arrays(lambda _: next(remaining), record)
