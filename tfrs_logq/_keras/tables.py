"""What an `IdEmbedding` and `LazyAdam` know of each other."""

import contextvars
import math
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrs_logq._frameworks import Array
from tfrs_logq._frameworks import tables as framework
from tfrs_logq._keras import internals
from tfrs_logq._keras.platform import IS_KERAS_3, keras

value, read_frozen = framework.value, framework.take

# From this many numbers on, a weight is drawn, saved and loaded in ways that save memory.
_LARGE = 2**22
# While a `TwoTower` takes a step: the tables that a `LazyAdam` trains.
_LAZY_IN_THIS_STEP = contextvars.ContextVar[list[Any] | None]("lazy_tables", default=None)


class Lazy:
    """The base of an optimizer that takes a table's sparse gradient."""


def declare(layer: Any) -> None:
    """Marks the weight of an `IdEmbedding`."""
    # A partitioner splits a weight, and the optimizer then sees its parts.
    for part in (layer.embeddings, *getattr(layer.embeddings, "variables", ())):
        part._tfrs_logq_table = True
    framework.expose(layer, layer._named_weights())


def is_table(weight: Any) -> bool:
    return hasattr(weight, "_tfrs_logq_table")


def read(weight: Any, rows: Array, sparse: bool) -> Array:
    """`weight[rows]`. Its gradient is sparse if `sparse` says so, or the optimizer of the step."""
    if (lazy_tables := _LAZY_IN_THIS_STEP.get()) is not None:
        sparse = any(weight is table for table in lazy_tables)
    # Keras 3's own optimizers square a sparse gradient before they add up repeats, or fail.
    return framework.read(weight, rows, sparse or not IS_KERAS_3)


def train_step(model: Any, default: Callable[..., Any], *arguments: Any) -> Any:
    """`default(*arguments)`, Keras's step, with sparse gradients also where it would make none."""
    token = _LAZY_IN_THIS_STEP.set(lazy_tables := _lazy_tables(model))
    try:
        return framework.train_step(model, lazy_tables, default, *arguments)
    finally:
        _LAZY_IN_THIS_STEP.reset(token)


def check_sparse_gradients(scaler: Any) -> None:
    """Keras 3's loss scaler would make a sparse gradient dense to see if it is finite, or fail."""
    if IS_KERAS_3 and isinstance(scaler, keras.mixed_precision.LossScaleOptimizer):
        scaler.check_finite = lambda gradients: type(scaler).check_finite(
            scaler, [framework.summed(x)[1] for x in gradients if x is not None]
        )


def prepare_for_ddp(model: Any) -> None:
    """Before Keras wraps `model` in DDP. Then only the rows that a step read travel."""
    framework.prepare_for_ddp(model, _lazy_tables(model))


def leaner(uniform: Any, shape: tuple[int, int]) -> Any:
    """Keras's default initializer or, for a large table, the like of it with no temporary copy."""
    if not _is_large(shape):
        return uniform
    # As Keras's initializers do, so that `keras.utils.set_random_seed` fixes it.
    seed = random.getrandbits(31)

    def draw(_: object, dtype: Any) -> Array:
        return framework.uniform(shape, getattr(dtype, "name", dtype), uniform.maxval, seed)

    return draw


def save(weights: Mapping[str, Any], store: Any) -> None:
    for name, weight in weights.items():
        # A file takes the numbers at once, but a dict would keep a view of the live weight.
        is_viewed = _is_large(weight.shape) and not isinstance(store, dict)
        store[name] = framework.view(weight) if is_viewed else weight.numpy()


def load(weight: Any, array: np.ndarray) -> None:
    if _is_large(weight.shape) and array.shape == tuple(weight.shape):
        framework.load(weight, array)
    else:
        weight.assign(array)


def _is_large(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and math.prod(shape) >= _LARGE


def _lazy_tables(model: Any) -> list[Any]:
    # Not `model.trainable_weights`, which Keras 2 refuses while a `Sequential` is still unbuilt.
    weights = (vars(layer).get("embeddings") for layer in internals.layers_of(model))
    optimizer = getattr(model, "optimizer", None)
    trained = (weight for weight in weights if is_table(weight) and weight.trainable)
    return [x for x in trained if isinstance(internals.optimizer_of(optimizer, x), Lazy)]
