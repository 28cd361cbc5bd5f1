"""Embeddings to scores: the temperature, and the best of several heads.

Queries are [B, D] or [B, H, D]. Their `products` with K embeddings are [B, K] or [B, H, K].
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from tfrs_logq._core.checks import size


def tempered(values: tf.Tensor, temperature: tf.Tensor | float | None) -> tf.Tensor:
    """Scores, or the queries that will make them, divided by `temperature`."""
    is_neutral = temperature is None or (isinstance(temperature, float) and temperature == 1)
    return values if is_neutral else values / temperature


def flat_heads(per_head: tf.Tensor) -> tf.Tensor:
    """[B, H, K] as [B * H, K]."""
    if per_head.shape.rank == 2:
        return per_head
    return tf.reshape(per_head, [size(per_head) * size(per_head, 1), size(per_head, 2)])


def shared_products(queries: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """With [C, D] `columns`."""
    products = tf.matmul(flat_heads(queries), columns, transpose_b=True)
    if queries.shape.rank == 2:
        return products
    return tf.reshape(products, [size(queries), size(queries, 1), size(columns)])


def own_products(queries: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
    """With [B, K, D] `embeddings`: K for each query."""
    if queries.shape.rank == 2:
        return tf.einsum("bd,bkd->bk", queries, embeddings)
    return tf.einsum("bhd,bkd->bhk", queries, embeddings)


def best_head(products: tf.Tensor) -> tf.Tensor:
    return products if products.shape.rank == 2 else tf.reduce_max(products, 1)


def with_best_head(products: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """`best_head`, and what hands its gradients back. Tied heads share, as in `tf.reduce_max`."""
    if products.shape.rank == 2:
        return products, lambda gradients: gradients

    def over_heads(
        pairwise: Callable[..., tf.Tensor], whole: Callable[..., tf.Tensor], values: tf.Tensor
    ) -> tf.Tensor:
        # XLA fuses a few elementwise steps, but gives a reduction a pass of its own.
        is_few = 0 < (values.shape[1] or 0) <= 16
        return (
            functools.reduce(pairwise, tf.unstack(values, axis=1)) if is_few else whole(values, 1)
        )

    best = over_heads(tf.maximum, tf.reduce_max, products)

    def back(gradients: tf.Tensor) -> tf.Tensor:
        is_best = tf.cast(tf.equal(products, best[:, None]), gradients.dtype)
        return is_best * (gradients / over_heads(tf.add, tf.reduce_sum, is_best))[:, None]

    return best, back


def paired(queries: tf.Tensor, embeddings: tf.Tensor) -> tf.Tensor:
    """The [B] scores of query i with embedding i."""
    if queries.shape.rank == 2:
        return tf.reduce_sum(queries * embeddings, 1)
    return tf.reduce_max(tf.reduce_sum(queries * embeddings[:, None], 2), 1)


def picked(queries: tf.Tensor, table: tf.Tensor, rows: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
    """The scores of `queries[rows]` with `table[items]`, where both repeat a lot."""

    def from_all_products() -> tf.Tensor:
        scores = tf.reshape(shared_products(queries, table), [-1])
        return dense_gather(scores, rows * tf.shape(table)[0] + items)

    def from_pairs() -> tf.Tensor:
        return paired(dense_gather(queries, rows), dense_gather(table, items))

    # All products are quicker while they take no more memory than the gathered pairs would.
    num_products = tf.shape(queries, tf.int64)[0] * tf.shape(table, tf.int64)[0]
    pair_size = 2 * tf.size(rows, tf.int64) * tf.shape(table, tf.int64)[1]
    return tf.cond(num_products <= tf.minimum(pair_size, 2**30), from_all_products, from_pairs)


def dense_gather(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """`tf.gather` with a dense gradient: a sparse one warns, or keeps a row for each repeat."""

    @tf.custom_gradient
    def gather(values: tf.Tensor) -> tuple[tf.Tensor, object]:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            total = tf.math.unsorted_segment_sum(upstream, indices, tf.shape(values)[0])
            total.set_shape(values.shape)
            return total

        return tf.gather(values, indices), backward

    return gather(values)
