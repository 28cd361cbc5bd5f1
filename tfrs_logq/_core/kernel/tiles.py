"""The arithmetic on one tile. Each `Pass` here compiles to a matrix product or three."""

import functools
import math

import tensorflow as tf

from tfrs_logq._core import formulas
from tfrs_logq._core.kernel.tiling import Pass, Tensors

Results = tuple[Tensors, Tensors]


def _flat_queries(rows: Tensors) -> tf.Tensor:
    return tf.reshape(rows["queries"], [-1, tf.shape(rows["queries"])[-1]])


def _products(rows: Tensors, columns: Tensors) -> tf.Tensor:
    """[rows, columns], or [rows, heads, columns] for multi-head queries."""
    products = tf.matmul(_flat_queries(rows), columns["columns"], transpose_b=True)
    if rows["queries"].shape.rank == 2:
        return products
    return tf.reshape(products, [tf.shape(rows["queries"])[0], -1, tf.shape(products)[1]])


def _logits(products: tf.Tensor, rows: Tensors, columns: Tensors) -> tf.Tensor:
    """The corrected scores less any shift, with -inf for all that is not a kept negative."""
    logits = products if products.shape.rank == 2 else tf.reduce_max(products, 1)
    if "shift" in rows:
        # Before the bias, whose digits a large score would round away.
        logits -= rows["shift"][:, None]
    logits += columns["bias"]
    for name in rows:
        if name.startswith("key"):
            logits = formulas.without(logits, rows[name][:, None] == columns[name])
    if "mask" in rows:
        logits = formulas.without(logits, ~rows["mask"])
    if "hardest" in rows:
        logits = formulas.without(logits, ~_marked(rows["hardest"] - columns["first"], logits))
    return logits


def _marked(indices: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """True at each row's `indices`, of those that fall inside the tile."""
    height, width = tf.shape(like)[0], tf.shape(like)[1]
    inside = (indices >= 0) & (indices < width)
    flat = tf.where(inside, indices + width * tf.range(height)[:, None], -1)
    hits = tf.math.unsorted_segment_sum(tf.ones_like(flat), flat, height * width)
    return tf.reshape(hits, [height, width]) > 0


def _row_zeros(rows: Tensors, *trailing: tf.Tensor) -> tf.Tensor:
    queries = rows["queries"]
    return tf.zeros([tf.shape(queries)[0], tf.shape(queries)[1], *trailing], queries.dtype)


def _sum(rows: Tensors, columns: Tensors) -> Results:
    logits = _logits(_products(rows, columns), rows, columns)
    return {"sum": tf.reduce_sum(tf.exp(logits), 1)}, {}


def _maximum(rows: Tensors, columns: Tensors) -> Results:
    return {"maximum": tf.reduce_max(_logits(_products(rows, columns), rows, columns), 1)}, {}


def _moments(rows: Tensors, columns: Tensors) -> Results:
    logits = _logits(_products(rows, columns), rows, columns)
    weights = tf.exp(logits)
    dropped = logits == -math.inf
    scores = tf.where(dropped, tf.zeros_like(logits), logits - columns["bias"])
    base = tf.exp(formulas.without(columns["bias"] - columns["top_bias"], dropped))
    moments = [tf.reduce_sum(part, 1) for part in (weights, weights * scores, base)]
    return {"moments": tf.stack(moments, 1)}, {}


SUM = Pass(_sum, lambda rows, _: ({"sum": _row_zeros(rows)}, {}))
MAXIMUM = Pass(_maximum, lambda rows, _: ({"maximum": _row_zeros(rows)}, {}))
MOMENTS = Pass(_moments, lambda rows, _: ({"moments": _row_zeros(rows, 3)}, {}))


@functools.cache
def largest(k: int) -> Pass:
    """Each row's `k` largest logits, and their columns."""

    def count(columns: Tensors) -> tf.Tensor:
        return tf.minimum(k, tf.size(columns["bias"]))

    def tile(rows: Tensors, columns: Tensors) -> Results:
        logits = _logits(_products(rows, columns), rows, columns)
        values, indices = tf.math.top_k(logits, count(columns))
        return {"values": values, "indices": indices + columns["first"]}, {}

    def zeros(rows: Tensors, columns: Tensors) -> Results:
        values = _row_zeros(rows, count(columns))
        return {"values": values, "indices": tf.zeros_like(values, tf.int32)}, {}

    return Pass(tile, zeros)


@functools.cache
def gradients(link: formulas.Link) -> Pass:
    """The gradients of `sum(weight * loss)`, from one exponential and three matrix products.

    `rows["log_sum"]` is the row's sum outside this chunk or, if `columns["complete"]`, all of it.
    """

    def tile(rows: Tensors, columns: Tensors) -> Results:
        products = _products(rows, columns)
        weights = tf.exp(_logits(products, rows, columns))
        inside = tf.reduce_sum(weights, 1)
        added = formulas.without(tf.math.log(inside), columns["complete"])
        log_sum = formulas.log_add_exp(rows["log_sum"], added)
        # Normalising scales the small factors, which saves a pass over the tile.
        scale = rows["weight"] * link.slope(rows["offset"], log_sum) * tf.exp(-log_sum)
        scale = tf.where(inside == 0, tf.zeros_like(scale), scale)
        if products.shape.rank == 3:
            # Tied heads share the gradient, as they do in `tf.reduce_max`.
            best = tf.cast(products == tf.reduce_max(products, 1, keepdims=True), weights.dtype)
            per_head = best * (weights / tf.reduce_sum(best, 1))[:, None]
            weights = tf.reshape(per_head, [-1, tf.shape(weights)[1]])
            scale = tf.reshape(tf.broadcast_to(scale[:, None], tf.shape(products)[:2]), [-1])
        for_queries = tf.matmul(weights, columns["columns"]) * scale[:, None]
        # Transposing the small factor, not the tile, is three times as fast under XLA. The extra
        # row gives the bias's gradient.
        factor = tf.concat([tf.transpose(_flat_queries(rows)) * scale, scale[None]], 0)
        per_row = {
            "log_sum": log_sum,
            "queries": tf.reshape(for_queries, tf.shape(rows["queries"])),
        }
        return per_row, {"columns": tf.matmul(factor, weights)}

    def zeros(rows: Tensors, columns: Tensors) -> Results:
        shape = tf.shape(columns["columns"])
        per_row = {"log_sum": _row_zeros(rows), "queries": tf.zeros_like(rows["queries"])}
        return per_row, {"columns": tf.zeros([shape[1] + 1, shape[0]], columns["bias"].dtype)}

    def finish(totals: Tensors) -> Tensors:
        return {"columns": tf.transpose(totals["columns"][:-1]), "bias": totals["columns"][-1]}

    return Pass(tile, zeros, finish)
