"""The work of `sampling.group_by_query`."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from tfrs_logq._frameworks.tensorflow import ids as id_arrays
from tfrs_logq._frameworks.tf_data import buffering

QueryId = str | int | Callable[..., tf.Tensor]


def grouped(
    dataset: Any, query_id: QueryId, batch_size: int, group_size: int, buffer_size: int, seed: Any
) -> tf.data.Dataset:
    rows, ids_of, unpack = _packed(dataset, query_id)

    def batches(buffer: tuple[Any], random: tf.Tensor) -> tf.data.Dataset:
        (columns,) = buffer
        order = _grouped_order(_keys(ids_of(columns)), group_size, random)
        return (
            tf.data.Dataset.from_tensors(order)
            .rebatch(batch_size)
            .map(lambda at: unpack(tf.nest.map_structure(lambda c: tf.gather(c, at), columns)))
        )

    buffers = buffering.buffers(rows, buffer_size)
    randoms = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
    result = tf.data.Dataset.zip((buffers, randoms)).flat_map(batches)
    num_rows = tf.get_static_value(dataset.cardinality())
    if num_rows is None or num_rows < 0:
        return result
    return result.apply(tf.data.experimental.assert_cardinality(math.ceil(num_rows / batch_size)))


def _packed(dataset: Any, query_id: QueryId) -> tuple[tf.data.Dataset, Callable, Callable]:
    """Rows to hold, and functions that give the query ids and the features of a batch of them."""
    structure = dataset.element_spec
    specs = tf.nest.flatten(structure)
    if not callable(query_id) and not any(map(buffering.needs_encoding, specs)):
        # A `map` over single rows would take several times as long as all the rest.
        return dataset, partial(_field, key=query_id), lambda rows: rows

    encodings = list(map(buffering.encoding, specs))

    def pack(row: Any) -> tuple[tf.Tensor, tuple]:
        if callable(query_id):
            ids = query_id(*row) if type(row) is tuple else query_id(row)
        else:
            ids = _field(row, query_id)
        features = zip(encodings, tf.nest.flatten(row), strict=True)
        key = _keys(_as_ids(ids)[tf.newaxis])[0]
        return key, tuple([encoding.pack(feature) for encoding, feature in features])

    def unpack(rows: tuple[tf.Tensor, tuple]) -> Any:
        columns = zip(encodings, rows[1], strict=True)
        return tf.nest.pack_sequence_as(structure, [way.unpack(*parts) for way, parts in columns])

    return tf.data.Dataset.zip((dataset,)).map(pack), lambda packed: packed[0], unpack


def _field(row: Any, key: str | int) -> Any:
    fields = list(row) if isinstance(row, Mapping) else []
    if isinstance(row, tuple):
        fields = list(range(len(row)))
    if key not in fields:
        raise ValueError(f"`query_id` must be a function or one of {fields}, got {key!r}.")
    return row[key]


def _as_ids(value: Any) -> tf.Tensor:
    ids = id_arrays.as_array("query_id", value)
    # Layers accept whole floats for Keras's sake. Here a float column is more likely a rating.
    if not ids.dtype.is_integer and ids.dtype != tf.string:
        raise ValueError(f"`query_id` must hold integers or strings, got {ids.dtype.name}.")
    return ids


def _keys(query_ids: Any) -> tf.Tensor:
    ids = _as_ids(query_ids)
    if ids.shape[1:].num_elements() != 1:
        raise ValueError(
            f"`query_id` must select one id per row, got shape {ids.shape[1:]}. Apply "
            "`group_by_query` to a dataset that is not batched."
        )
    return id_arrays.keys(tf.reshape(ids, [-1]))


def _grouped_order(keys: tf.Tensor, group_size: int, random: tf.Tensor) -> tf.Tensor:
    def permutation(stream: int) -> tf.Tensor:
        return tf.random.experimental.stateless_shuffle(positions, tf.stack([random, stream]))

    positions = tf.range(tf.size(keys))
    shuffled = permutation(0)
    codes = tf.unique(tf.gather(keys, shuffled)).idx
    by_query = tf.argsort(codes, stable=True)
    codes = tf.gather(codes, by_query)
    within_query = positions - tf.gather(tf.math.segment_min(positions, codes), codes)
    group_start = positions - within_query % group_size
    by_group = tf.argsort(tf.gather(permutation(1), group_start), stable=True)
    return tf.gather(shuffled, tf.gather(by_query, by_group))
