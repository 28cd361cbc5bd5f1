"""What an `IdEmbedding` and `LazyAdam` know of each other."""

import dataclasses
import weakref
from typing import Any

from tfrs_logq import _callers, _frameworks
from tfrs_logq._frameworks import Array
from tfrs_logq._frameworks.protocol.tables import Tables
from tfrs_logq._keras.platform import IS_KERAS_3, keras

framework: Tables = _frameworks.load("tables")
value, read_frozen = framework.value, framework.take


@dataclasses.dataclass
class _Table:
    """Marks the weight of an `IdEmbedding`."""

    lazy_optimizers: weakref.WeakSet[Any] = dataclasses.field(default_factory=weakref.WeakSet)


def declare(layer: Any) -> None:
    # A partitioner splits a weight, and the optimizer then sees its parts.
    mark = _Table()
    for part in (layer.embeddings, *getattr(layer.embeddings, "variables", ())):
        part._tfrs_logq_table = mark
    framework.expose(layer, layer._named_weights())


def is_table(weight: Any) -> bool:
    return hasattr(weight, "_tfrs_logq_table")


def claim(weight: Any, optimizer: Any) -> None:
    """From now on the table's gradient is sparse, which this optimizer can take."""
    weight._tfrs_logq_table.lazy_optimizers.add(optimizer)


def is_trained_by(weight: Any, optimizer: Any) -> bool:
    """Whether this is a table that `optimizer`, or the one that it wraps, updates row by row."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return is_table(weight) and optimizer in weight._tfrs_logq_table.lazy_optimizers


def read(weight: Any, rows: Array) -> Array:
    """`weight[rows]`, with a gradient in the form that its optimizer needs."""
    return framework.read(weight, rows, _wants_sparse_gradient(weight))


def _wants_sparse_gradient(weight: Any) -> bool:
    """Keras 3's own optimizers square a sparse gradient before they add up repeats, or fail."""
    if not IS_KERAS_3:
        return True
    if not weight._tfrs_logq_table.lazy_optimizers:
        return False
    # Nothing tells the table that its model was compiled again, with another optimizer.
    model = _callers.owner(keras.Model, ("fit", "train_on_batch", "train_step"))
    optimizer = getattr(model, "optimizer", None)
    return optimizer is None or is_trained_by(weight, optimizer)
