"""Catches callback lists in which Keras would ignore or misread the ranking metrics."""

import warnings
from collections.abc import Collection
from typing import Any

from tfrs_logq._keras import internals
from tfrs_logq._keras.platform import keras


def check_neighbours(source: keras.callbacks.Callback, log_names: Collection[str]) -> None:
    """Checks the callbacks that run with `source`, which logs `log_names` (higher is better)."""
    runs_earlier = True
    for callback in internals.callbacks_running_with(source):
        runs_earlier = runs_earlier and callback is not source
        name = type(callback).__name__
        reorder = f"List {type(source).__name__} before {name} in `callbacks`"
        if runs_earlier and isinstance(
            callback,
            keras.callbacks.TensorBoard
            | keras.callbacks.CSVLogger
            | keras.callbacks.History
            | keras.callbacks.ProgbarLogger,
        ):
            warnings.warn(f"{reorder}, or {name} will miss the ranking metrics.", stacklevel=2)

        monitor = getattr(callback, "monitor", None)
        if monitor not in log_names or not getattr(callback, "save_best_only", True):
            continue
        if runs_earlier:
            raise ValueError(f"{reorder}: {name} monitors {monitor!r} before it is logged.")
        if not _maximises(callback):
            raise ValueError(
                f'{name} monitors {monitor!r}, where higher is better, so it needs `mode="max"`; '
                'it has "min" or the default "auto", which does not know this metric.'
            )


def _maximises(callback: Any) -> bool:
    # Keras 2 keeps only the comparison; Keras 3 keeps the mode, and picks the comparison later.
    is_better = getattr(callback, "monitor_op", None)
    if is_better is None:
        return getattr(callback, "mode", "max") == "max"
    return bool(is_better(float("inf"), 0.0))
