"""Answering queries outside a compiled step, where their number changes from call to call."""

from collections.abc import Callable, Hashable
from typing import Any

from tfrs_logq._frameworks.records import Record


def answer(
    function: Callable[..., Record], shared: Any, rows: Any, sets: Any, **settings: Hashable
) -> Record:
    """`function(shared, rows, sets, **settings)`, with few compilations over all sizes.

    `shared`, `rows` and `sets` are records. The last two and the result have a row for each
    query, and no query's answer may depend on another's. In `sets`, which are [B, L], repeating
    an entry of a row must change nothing.

    The default suits a framework that compiles nothing for an eager call.
    """
    return function(shared, rows, sets, **settings)
