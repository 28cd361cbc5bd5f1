"""The arguments that several entry points take."""

import math

import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import ids, logspace, scoring, tracing
from tfrs_logq._core.batch import IdLists
from tfrs_logq._core.checks import Checks, Size, TensorLike, size


def queries(value: TensorLike) -> tf.Tensor:
    tensor = check.floating("query_embeddings", value)
    return check.ranked("query_embeddings", tensor, (2, 3), "[B, D] or [B, H, D]")


def same_width(checks: Checks, what: str, embeddings: tf.Tensor, queries: tf.Tensor) -> None:
    widths = size(embeddings, -1), size(queries, -1)
    message = f"{what} has width {{}}, but `query_embeddings` has width {{}}."
    checks.require(check.same(widths[0], widths[1]), message, *widths)


def cleaned(values: tf.Tensor, is_real: tf.Tensor | None) -> tf.Tensor:
    """Zeros in place of whatever the padded slots hold."""
    return values if is_real is None else logspace.or_zero(is_real, values)


def tempered(checks: Checks, values: tf.Tensor, temperature: TensorLike | None) -> tf.Tensor:
    if temperature is not None and not isinstance(temperature, float):
        temperature = tf.reshape(tf.cast(tf.convert_to_tensor(temperature), values.dtype), [])
        message = "`temperature` must be positive and finite, got {}."
        checks.require((temperature > 0) & (temperature < math.inf), message, temperature)
    return scoring.tempered(values, temperature)


def row_weights(
    checks: Checks, sample_weight: TensorLike | None, num_rows: Size, dtype: tf.DType
) -> tf.Tensor:
    if sample_weight is None:
        return tf.ones([num_rows], dtype)
    weights = tf.convert_to_tensor(sample_weight, dtype_hint=tf.float64)
    if weights.shape.num_elements() == 1:
        # As in Keras, a single weight is every row's.
        weights = tf.reshape(weights, [])
    return tf.cast(checks.per_item("sample_weight", weights, num_rows, "queries"), dtype)


def log_q(q: tf.Tensor, is_real: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    """With +inf for padding, which was never drawn."""
    if is_real is not None:
        q = tf.where(is_real, q, tf.constant(math.inf, q.dtype))
    return tf.cast(tf.math.log(q), dtype)


def maybe_ragged(name: str, value: TensorLike) -> tf.Tensor | tf.RaggedTensor:
    """`value` as it is if it is ragged or dense; a sparse tensor or uneven lists as ragged."""
    if isinstance(value, tf.SparseTensor):
        value = tf.RaggedTensor.from_sparse(value)
    elif isinstance(value, list | tuple) and len({_length(row) for row in value}) > 1:
        rows = [row.numpy() if tf.is_tensor(row) else row for row in value]
        value = tf.ragged.constant(rows, ragged_rank=1)
    if isinstance(value, tf.RaggedTensor) and tracing.under_xla():
        raise ValueError(
            f"`{name}` is ragged, which `jit_compile=True` cannot compile. Pad it to a dense "
            "tensor in the input pipeline, or compile with `jit_compile=False`."
        )
    return value


def _length(row: object) -> int | None:
    is_sized = hasattr(row, "__len__") and getattr(row, "ndim", 1) > 0
    return len(row) if is_sized and not isinstance(row, str | bytes) else None  # type: ignore[arg-type]


def same_kind(name: str, given: tf.Tensor, other_name: str, other: tf.Tensor) -> None:
    """An integer never matches a string. An empty list has no kind."""
    if (given.dtype == tf.string) != (other.dtype == tf.string) and given.shape.num_elements() != 0:
        raise ValueError(
            f"`{name}` must be of the same kind as `{other_name}`, got {given.dtype.name} and "
            f"{other.dtype.name}."
        )


def exclusions(
    checks: Checks,
    value: TensorLike,
    num_lists: Size,
    items: tuple[str, tf.Tensor],
    is_real: tf.Tensor | None = None,
) -> IdLists:
    """`exclude_ids` as lists of keys. `items` are the ids that they refer to, by name."""
    name = "exclude_ids"
    lists = maybe_ragged(name, value)
    if isinstance(lists, tf.RaggedTensor):
        if lists.shape.rank != 2:
            raise ValueError(f"`{name}` must have shape [B, L], got {lists.shape}.")
        given = ids.as_ids(name, lists.values, checks)
        count, keys = lists.nrows(tf.int32), lists.with_values(ids.keys(given))
    else:
        given = check.ranked(name, lists, (2,), "[B, L]")
        given = ids.as_ids(name, given, checks, per_entry(is_real, given))
        count, keys = size(given), ids.keys(given)
    same_kind(name, given, *items)
    checks.require(
        check.same(count, num_lists), f"`{name}` has {{}} rows for {{}} queries.", count, num_lists
    )
    return keys


def per_entry(is_real: tf.Tensor | None, id_rows: tf.Tensor) -> tf.Tensor | None:
    """The flags of B rows for each of their [B, K] ids, if those are floats and so get checked."""
    if is_real is None or not id_rows.dtype.is_floating:
        return None
    return tf.broadcast_to(is_real[:, None], tf.shape(id_rows))
