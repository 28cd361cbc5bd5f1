"""What an `IdEmbedding` and `LazyAdam` know of each other."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

from tfrs_logq import _callers, _frameworks
from tfrs_logq._frameworks import Array
from tfrs_logq._frameworks.protocol.tables import Tables
from tfrs_logq._keras.platform import IS_KERAS_3, keras

framework: Tables = _frameworks.load("tables")
value, read_frozen = framework.value, framework.take


class Lazy:
    """The base of an optimizer that takes a table's sparse gradient."""


@dataclasses.dataclass
class _Table:
    """Marks the weight of an `IdEmbedding`."""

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
    """For an optimizer that is being built: its tables may give sparse gradients from now on."""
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


def _lazy_tables(model: Any) -> list[Any]:
    is_lazy = _is_lazy(getattr(model, "optimizer", None))
    return list(filter(is_table, model.trainable_variables)) if is_lazy else []


def _is_lazy(optimizer: Any) -> bool:
    return isinstance(getattr(optimizer, "inner_optimizer", optimizer), Lazy)


def _wants_sparse_gradient(weight: Any) -> bool:
    """Keras 3's own optimizers square a sparse gradient before they add up repeats, or fail."""
    if not IS_KERAS_3:
        return True
    # Nothing tells a layer which optimizer its model was last compiled with.
    model = _callers.owner(keras.Model, ("fit", "train_on_batch", "train_step"))
    if (optimizer := getattr(model, "optimizer", None)) is not None:
        return _is_lazy(optimizer)
    return bool(weight._tfrs_logq_table.lazy_optimizers)
