"""Embeddings to scores: the temperature, and the best of several heads.

Queries are [B, D] or [B, H, D]. Their `products` with K embeddings are [B, K] or [B, H, K].
"""

import functools
import operator
from collections.abc import Callable

from tfrs_logq._frameworks import Array, Size, xp


def tempered(values: Array, temperature: Array | float | None) -> Array:
    """Scores, or the queries that will make them, divided by `temperature`."""
    if xp.is_array(temperature):
        return values / xp.cast(temperature, xp.dtype(values))
    return values if temperature is None or temperature == 1 else values / temperature


def num_heads(queries: Array) -> Size:
    return xp.size(queries, 1) if xp.rank(queries) == 3 else 1


def flat_heads(per_head: Array) -> Array:
    """[B, H, K] as [B * H, K]."""
    if xp.rank(per_head) == 2:
        return per_head
    return xp.reshape(per_head, [xp.size(per_head) * num_heads(per_head), xp.size(per_head, 2)])


def by_head(flat: Array, queries: Array) -> Array:
    """Undoes `flat_heads`."""
    if xp.rank(queries) == 2:
        return flat
    return xp.reshape(flat, [xp.size(queries), num_heads(queries), xp.size(flat, 1)])


def shared_products(queries: Array, columns: Array) -> Array:
    """Each query's dot products with [C, D] `columns`."""
    return by_head(xp.matmul(flat_heads(queries), columns, transpose_b=True), queries)


def own_products(queries: Array, embeddings: Array) -> Array:
    """Each query's dot products with its own K of the [B, K, D] `embeddings`."""
    return xp.einsum("bd,bkd->bk" if xp.rank(queries) == 2 else "bhd,bkd->bhk", queries, embeddings)


def best_head(products: Array) -> Array:
    return products if xp.rank(products) == 2 else xp.max(products, 1)


def with_best_head(products: Array, heads: int | None) -> tuple[Array, Callable[[Array], Array]]:
    """`best_head`, and a function that routes its gradient to that head, or evenly to tied ones."""
    if xp.rank(products) == 2:
        return products, lambda gradients: gradients

    def over_heads(pairwise: Callable[..., Array], whole: Callable[..., Array], x: Array) -> Array:
        # XLA fuses a few elementwise steps, but gives a reduction a pass of its own.
        if heads is None or not 1 < heads <= 16:
            return whole(x, 1)
        return functools.reduce(pairwise, (xp.take(x, head, 1) for head in range(heads)))

    best = over_heads(xp.maximum, xp.max, products)
    is_best = xp.cast(xp.equal(products, xp.expand_dims(best, 1)), xp.dtype(products))
    num_best = over_heads(operator.add, xp.sum, is_best)
    return best, lambda gradients: is_best * xp.expand_dims(gradients / num_best, 1)


def paired(queries: Array, embeddings: Array) -> Array:
    """The [B] scores of query i with embedding i."""
    if xp.rank(queries) == 2:
        return xp.sum(queries * embeddings, 1)
    return xp.max(xp.sum(queries * xp.expand_dims(embeddings, 1), 2), 1)


def picked(queries: Array, table: Array, rows: Array, items: Array) -> Array:
    """The scores of `queries[rows]` with `table[items]`, where both repeat a lot."""

    def from_all_products() -> Array:
        scores = xp.reshape(shared_products(queries, table), [-1])
        return xp.lookup(scores, rows * xp.size(table) + items)

    def from_pairs() -> Array:
        return paired(xp.lookup(queries, rows), xp.lookup(table, items))

    # Computing all products is quicker if they take no more memory than the gathered pairs would.
    pair_size = xp.maximum(2 * xp.size(table, 1), 1)
    size_of_pairs = xp.minimum(xp.size(rows), 2**30 // pair_size) * pair_size  # Within int32.
    is_few = xp.size(queries) <= size_of_pairs // xp.maximum(xp.size(table), 1)
    return xp.branch(is_few, from_all_products, from_pairs)
