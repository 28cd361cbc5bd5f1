"""Holds many rows of a dataset compactly, and reads batches out of them in any order."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import tensorflow as tf

Column: TypeAlias = tf.Tensor | tf.RaggedTensor
Feature: TypeAlias = Column | tf.SparseTensor


class Encoding(NamedTuple):
    """How a feature is buffered: `pack` encodes one row, and `unpack` decodes a batch of them."""

    pack: Callable[[Feature], tuple[Column, ...]]
    unpack: Callable[..., Feature]


def needs_encoding(spec: tf.TypeSpec) -> bool:
    if isinstance(spec, tf.TensorSpec):
        return not spec.shape.is_fully_defined()
    return not isinstance(spec, tf.RaggedTensorSpec)


def encoding(spec: tf.TypeSpec) -> Encoding:
    """Turns a feature into tensors of fixed shape or ragged ones, which can be gathered."""
    if isinstance(spec, tf.SparseTensorSpec):
        return Encoding(
            lambda row: (tf.io.serialize_sparse(row),), lambda rows: _unpack_sparse(rows, spec)
        )
    if isinstance(spec, tf.RaggedTensorSpec):
        # `map` would make a ragged row of one dimension dense, so the row is wrapped in a list.
        return Encoding(
            lambda row: (_listed(row, spec.row_splits_dtype),), lambda rows: rows.values
        )
    if not isinstance(spec, tf.TensorSpec):
        raise ValueError(f"Features must be dense, ragged or sparse tensors, got {spec}.")
    if needs_encoding(spec):
        return Encoding(
            lambda row: (_listed(tf.reshape(row, [-1])), _listed(tf.shape(row))),
            lambda values, shapes: _unpack_dense(values.flat_values, shapes.values, spec),
        )
    return Encoding(lambda row: (row,), lambda rows: rows)


def _listed(row: Column, splits_dtype: tf.DType = tf.int64) -> tf.RaggedTensor:
    size = row.nrows() if isinstance(row, tf.RaggedTensor) else tf.shape(row, splits_dtype)[0]
    return tf.RaggedTensor.from_row_splits(row, tf.stack([0, size]), validate=False)


def _unpack_sparse(rows: tf.Tensor, spec: tf.SparseTensorSpec) -> tf.SparseTensor:
    batch = tf.io.deserialize_many_sparse(rows, spec.dtype)
    if spec.shape.rank is None:
        return batch
    sizes = tf.unstack(batch.dense_shape, spec.shape.rank + 1)
    known = [None, *spec.shape]
    shape = [size if fixed is None else fixed for size, fixed in zip(sizes, known, strict=True)]
    return tf.SparseTensor(batch.indices, batch.values, tf.stack(shape))


def _unpack_dense(values: tf.Tensor, shapes: tf.RaggedTensor, spec: tf.TensorSpec) -> tf.Tensor:
    table = shapes.to_tensor(-1)
    message = (
        f"`group_by_query` needs one shape in all rows of a dense feature, but a {spec.dtype.name} "
        f"feature of shape {spec.shape} varies. Pad it, or make it ragged first with "
        "`dataset.ragged_batch(1024).unbatch()`."
    )
    with tf.control_dependencies(
        [tf.debugging.Assert(tf.reduce_all(table == table[0]), [message])]
    ):
        batch = tf.reshape(values, tf.concat([tf.shape(table)[:1], table[0]], 0))
    return tf.ensure_shape(batch, tf.TensorShape([None]).concatenate(spec.shape))


def buffers(rows: tf.data.Dataset, size: int) -> tf.data.Dataset:
    """Like `rows.batch(size)`, with each batch in a 1-tuple, but in far less memory.

    `batch` holds a tensor for each feature of each row until it is done, at about 200 bytes each,
    so this batches small chunks and joins those.
    """
    chunk_size = next(n for n in range(math.isqrt(size), 0, -1) if size % n == 0)
    chunks = tf.data.Dataset.zip((rows,)).batch(chunk_size)
    # Without `synchronous`, tf.data makes the map parallel, and it reads whole buffers ahead.
    return chunks.ragged_batch(size // chunk_size).map(
        lambda *lists: tf.nest.map_structure(lambda column: column.values, lists), synchronous=True
    )
