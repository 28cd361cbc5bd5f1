"""JAX compiles for every new shape and never frees the result, so queries are padded to a few.

The padding and the cutting are done in NumPy, since in JAX they too would be compiled.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from tfrs_logq._frameworks.jax import arrays as xp
from tfrs_logq._frameworks.records import Record, arrays_of, map_arrays

MAX_ROWS = 256
MIN_SET_SIZE = 64

_compiled = functools.cache(xp.traced_once)


def answer(
    function: Callable[..., Record], shared: Any, rows: Any, sets: Any, **settings: Hashable
) -> Record:
    is_traced = any(isinstance(x, jax.core.Tracer) for x in arrays_of((shared, rows, sets)))
    if is_traced or not (count := len(arrays_of(rows)[0])):
        return function(shared, rows, sets, **settings)
    rows, sets = map_arrays(np.asarray, (rows, sets))
    sets = map_arrays(lambda x: _padded(x, 1, MIN_SET_SIZE), sets)

    def answer_from(start: int) -> Record:
        part = map_arrays(lambda x: _padded(x[start : start + MAX_ROWS], 0, 1), (rows, sets))
        return _compiled(function)(shared, *part, **settings)

    answers = [answer_from(start) for start in range(0, count, MAX_ROWS)]
    return map_arrays(lambda *parts: jax.device_put(np.concatenate(parts)[:count]), *answers)


def _padded(x: NDArray, axis: int, size: int) -> NDArray:
    """Repeats the last entry along `axis`, up to `size` times a power of 4."""
    while size < x.shape[axis]:
        size *= 4
    return x.take(np.arange(size), axis, mode="clip") if 0 < x.shape[axis] < size else x
