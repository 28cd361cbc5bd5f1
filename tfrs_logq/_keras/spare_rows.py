"""Runs a tower on rows of which some do not count, as if those were cut out.

Where shapes are fixed, the item tower also gets repeats and padding. Batch normalisation and
activity regularisers look across rows, so they would otherwise give another loss there.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tfrs_logq._core import logspace
from tfrs_logq._frameworks import Array, context, xp
from tfrs_logq._keras import internals
from tfrs_logq._keras.platform import DIVIDES_ACTIVITY_BY_ROWS, keras
from tfrs_logq._keras.towers import Tower

_SUMS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
# The replicas of a strategy trace one tower in turns, each with flags of its own.
_RUNNING = threading.local()


def _normalisations(tower: Tower) -> list[Any]:
    return [x for x in internals.layers_of(tower) if isinstance(x, keras.layers.BatchNormalization)]


def needs_rows(tower: Tower) -> bool:
    """The mean and the variance of no rows are NaN."""
    return bool(_normalisations(tower))


@contextlib.contextmanager
def left_out(tower: Tower, counts: Array | None, training: bool | None) -> Iterator[None]:
    """For a block that runs `tower` on rows of which only those with true `counts` matter."""
    if counts is None:
        yield
        return
    normalisations = [] if training is False else _normalisations(tower)
    _RUNNING.counts = counts
    with contextlib.ExitStack() as stack:
        stack.enter_context(_learning_only_if_any(counts, normalisations))
        if context.shapes_are_fixed():
            stack.enter_context(internals.replacing_calls(normalisations, _masked))
        for layer in internals.layers_of(tower):
            own = layer.activity_regularizer
            if own is not None and getattr(own, "func", None) is not _penalty:
                stack.callback(setattr, layer, "activity_regularizer", own)
                layer.activity_regularizer = functools.partial(_penalty, own)
        stack.callback(delattr, _RUNNING, "counts")
        yield


def _masked(layer: Any) -> Callable[..., Array]:
    def call(inputs: Array, training: bool | None = None, mask: Array | None = None) -> Array:
        sizes = [xp.size(inputs, axis) for axis in range(xp.rank(inputs) - 1)]
        counts = xp.broadcast_to(logspace.per_row(_RUNNING.counts, inputs)[..., 0], sizes)
        counts = counts if mask is None else counts & xp.cast(mask, "bool")
        return type(layer).call(layer, inputs, training=training, mask=counts)

    return call


def _penalty(regularizer: Any, outputs: Array) -> Array:
    counts = _RUNNING.counts
    if context.shapes_are_fixed() and not isinstance(regularizer, _SUMS):
        raise ValueError(
            f"`item_tower` has the activity regulariser {regularizer!r}, which under JAX or XLA "
            "would see each item as often as it is drawn. Use `L1`, `L2` or `L1L2`."
        )
    penalty = regularizer(logspace.or_zero(counts, outputs))
    if not DIVIDES_ACTIVITY_BY_ROWS:
        return penalty
    ones = xp.cast(counts, "float32")
    stretch = xp.cast(xp.size(ones), "float32") / xp.maximum(xp.sum(ones), 1)
    return penalty * xp.cast(stretch, xp.dtype(penalty))


@contextlib.contextmanager
def _learning_only_if_any(counts: Array, normalisations: list[Any]) -> Iterator[None]:
    """Undoes what the block does to the moving statistics, if no row counts."""
    held = [(x, name) for x in normalisations for name in ("moving_mean", "moving_variance")]
    before = [xp.asarray(getattr(layer, name)) * 1 if layer.built else None for layer, name in held]
    yield
    for (layer, name), old in zip(held, before, strict=True):
        if layer.built:
            variable = getattr(layer, name)
            if old is None:
                old = getattr(layer, f"{name}_initializer")(variable.shape, variable.dtype)
            variable.assign(xp.where(xp.any(counts), xp.asarray(variable), old))
