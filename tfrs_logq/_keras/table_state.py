"""The two variables that `LazyAdam` has for a table, in the places of Adam's two moments.

Version 0.2.0 saved those moments there. A checkpoint or a wrapper such as `LossScaleOptimizer`
assigns them without asking the optimizer, so the variables themselves take the old form.
Neither is a matrix, so it can be told from a moment.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrs_logq._core.lazy_rows import STATE_SHAPE
from tfrs_logq._keras import internals
from tfrs_logq._keras.tables import framework


def add(optimizer: Any, table: Any) -> tuple[Any, Any]:
    """The state of each row, and the table's `log_decay`, as in `_core.lazy_rows`."""

    def migrate(log_decay: Any, second_moments: np.ndarray) -> None:
        """Every row counts as just read."""
        migrated = np.zeros(state.shape, second_moments.dtype)
        migrated[:, 0, 0], migrated[:, 0, 1] = second_moments.mean(1), optimizer.iterations.numpy()
        state.assign(migrated)
        log_decay.assign(np.zeros(2, migrated.dtype))

    def slot(name: str, shape: tuple[int, ...], on_moments: Callable[..., None]) -> Any:
        def take_moments(variable: Any, value: Any) -> bool:
            if is_moment := tuple(np.shape(value)) == tuple(table.shape):
                on_moments(variable, np.asarray(value))
            return is_moment

        with framework.intercepting_checkpoints(take_moments):
            variable = internals.add_slot(optimizer, table, name, shape)
        assign = variable.assign
        variable.assign = lambda value, *args, **kwargs: (
            variable if take_moments(variable, value) else assign(value, *args, **kwargs)
        )
        return variable

    # The first moments are dropped.
    state = slot("rows", (table.shape[0], *STATE_SHAPE), lambda *_: None)
    return state, slot("log_decay", (2,), migrate)
