"""The two variables that `LazyAdam` has for a table, in the places of Adam's two moments.

Version 0.2.0 saved those moments there. A checkpoint or a wrapper such as `LossScaleOptimizer`
assigns them without asking the optimizer, so the variables themselves take the old form.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrs_logq._core.lazy_rows import STATE_WIDTH
from tfrs_logq._keras import internals
from tfrs_logq._keras.tables import framework


def add(optimizer: Any, table: Any) -> tuple[Any, Any]:
    """The state of each row, and the table's `log_decay`, as in `_core.lazy_rows`."""

    def migrate(second_moments: np.ndarray) -> None:
        """Every row counts as just read."""
        migrated = np.zeros(state.shape, second_moments.dtype)
        migrated[:, 0], migrated[:, 1] = second_moments.mean(1), optimizer.iterations.numpy()
        state.assign(migrated)

    state = _variable(optimizer, table, "rows", (table.shape[0], STATE_WIDTH), lambda _: None)
    return state, _variable(optimizer, table, "log_decay", (2,), migrate)


def _variable(
    optimizer: Any,
    table: Any,
    name: str,
    shape: tuple[int, ...],
    on_moments: Callable[[np.ndarray], None],
) -> Any:
    def converted(value: Any) -> Any:
        given = tuple(np.shape(value))
        if given == shape or given != tuple(table.shape):
            return value
        on_moments(moments := np.asarray(value))
        return np.zeros(shape, moments.dtype)

    with framework.converting_checkpoints(converted):
        variable = internals.add_slot(optimizer, table, name, shape)
    assign = variable.assign
    variable.assign = lambda value, *args, **kwargs: assign(converted(value), *args, **kwargs)
    return variable
