"""TensorFlow compiles nothing for an eager call, so it takes queries as they come."""

from collections.abc import Callable, Hashable
from typing import Any

from tfrs_logq._frameworks.records import Record


def answer(
    function: Callable[..., Record], shared: Any, rows: Any, sets: Any, **settings: Hashable
) -> Record:
    return function(shared, rows, sets, **settings)
