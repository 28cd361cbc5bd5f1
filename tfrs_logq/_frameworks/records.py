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
    given: Any = records
    if not isinstance(given[0], tuple):
        mapped: Any = None if given[0] is None else function(*records)
        return mapped
    parts = [map_arrays(function, *fields) for fields in zip(*given, strict=True)]
    make: Any = getattr(given[0], "_make", tuple)
    return make(parts)


def arrays_of(record: object) -> list[Array]:
    found: list[Array] = []
    map_arrays(found.append, record)
    return found


def refilled(record: Record, arrays: Iterable[Array]) -> Record:
    """`record`, with `arrays` in place of its own."""
    remaining = iter(arrays)
    return map_arrays(lambda _: next(remaining), record)
