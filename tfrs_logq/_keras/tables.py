"""What an `IdEmbedding` and `LazyAdam` know of each other."""

import dataclasses
import math
import random
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrs_logq import _callers, _frameworks
from tfrs_logq._frameworks import Array
from tfrs_logq._frameworks.protocol.tables import Tables
from tfrs_logq._keras import internals
from tfrs_logq._keras.platform import IS_KERAS_3, keras

framework: Tables = _frameworks.load("tables")
value, read_frozen = framework.value, framework.take

# From this many numbers on, a weight is drawn, saved and loaded in ways that save memory.
_LARGE = 2**22


class Lazy:
    """The base of an optimizer that takes a table's sparse gradient."""


@dataclasses.dataclass
class _Table:
    """Marks the weight of an `IdEmbedding`, and lists who trains it outside a Keras model."""

    lazy_optimizers: weakref.WeakSet[Lazy] = dataclasses.field(default_factory=weakref.WeakSet)


def declare(layer: Any) -> None:
    # A partitioner splits a weight, and the optimizer then sees its parts.
    mark = _Table()
    for part in (layer.embeddings, *getattr(layer.embeddings, "variables", ())):
        part._tfrs_logq_table = mark
    framework.expose(layer, layer._named_weights())


def is_table(weight: Any) -> bool:
    return hasattr(weight, "_tfrs_logq_table")


def claim(weights: list[Any], optimizer: Lazy) -> None:
    """For an optimizer that is being built, in a model or for a loop of the user's own."""
    if _callers.owner(keras.Model) is None:
        for weight in filter(is_table, weights):
            weight._tfrs_logq_table.lazy_optimizers.add(optimizer)
    # Keras 3 builds the optimizer just before it wraps the model in DDP.
    if (model := _callers.owner(keras.Model, ("_symbolic_build",))) is not None:
        prepare_for_ddp(model)


def read(weight: Any, rows: Array) -> Array:
    """`weight[rows]`, with a gradient in the form that its optimizer needs."""
    return framework.read(weight, rows, _wants_sparse_gradient(weight))


def train_step(model: Any, default: Callable[..., Any], *arguments: Any) -> Any:
    """`default(*arguments)`, Keras's step, with sparse gradients also where it would make none."""
    return framework.train_step(model, _lazy_tables(model), default, *arguments)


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
    return [weight for weight in weights if is_table(weight) and _is_lazy(optimizer, weight)]


def _is_lazy(optimizer: Any, weight: Any) -> bool:
    return weight.trainable and isinstance(internals.optimizer_of(optimizer, weight), Lazy)


def _wants_sparse_gradient(weight: Any) -> bool:
    """Keras 3's own optimizers square a sparse gradient before they add up repeats, or fail."""
    if not IS_KERAS_3:
        return True
    # Nothing tells a layer which optimizer its model was last compiled with.
    model = _callers.owner(keras.Model, ("fit", "train_on_batch", "train_step"))
    if (optimizer := getattr(model, "optimizer", None)) is not None:
        return _is_lazy(optimizer, weight)
    return bool(weight._tfrs_logq_table.lazy_optimizers)
