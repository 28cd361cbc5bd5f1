"""A sparse gradient is a `BCOO` array.

JAX makes none itself. So `train_step` reads a table's rows with no gradient, adds zeros to them,
and differentiates by those zeros.
"""

import contextvars
import dataclasses
import functools
import gc
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.experimental.sparse import BCOO
from jax.sharding import NamedSharding, PartitionSpec

from tfrs_logq._frameworks.common.tables import Gradient, Weight
from tfrs_logq._frameworks.jax import arrays as xp
from tfrs_logq._frameworks.jax import private
from tfrs_logq._frameworks.records import Array

_ROWS_AT_ONCE = 2**14

sqrt = jnp.sqrt


@dataclasses.dataclass
class _Reads:
    """What one pass through the model reads of one table."""

    table: Array
    zeros: Iterator[Array]
    trace: object
    rows: list[Array] = dataclasses.field(default_factory=list)


# By the `id` of the table's weight.
_READS: contextvars.ContextVar[dict[int, _Reads]] = contextvars.ContextVar("reads")


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def uniform(shape: tuple[int, int], dtype: str, limit: float, seed: int) -> Array:
    height = min(shape[0], _ROWS_AT_ONCE)

    def draw(turn: Array, table: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(seed), turn)
        rows = jax.random.uniform(key, (height, shape[1]), table.dtype, -limit, limit)
        # The last rows are moved up so that they fit.
        return jax.lax.dynamic_update_slice_in_dim(table, rows, turn * height, 0)

    return xp.loop(draw, xp.full(shape, 0, dtype), math.ceil(shape[0] / height))


def load(weight: Weight, array: np.ndarray) -> None:
    private.release(weight)
    weight.assign(array)
    jax.block_until_ready(weight.value)
    # JAX lets go of `array` only in a collection, which might come after the next one is read.
    gc.collect(0)


def read(weight: Weight, rows: Array, sparse: bool) -> Array:
    reads = _READS.get({}).get(id(weight))
    # The rows can't get out of an inner trace, such as that of `scan` or `remat`.
    if reads is None or reads.trace != private.current_trace():
        return xp.take(weight.value, rows)
    reads.rows.append(rows)
    return xp.take(reads.table, rows) + next(reads.zeros, 0)


def put(weight: Weight, rows: Array | None, values: Array) -> None:
    weight.assign(values if rows is None else weight.value.at[rows].set(values, mode="drop"))


def summed(gradient: Gradient) -> tuple[Array | None, Array]:
    if not isinstance(gradient, BCOO):
        return None, gradient
    rows = gradient.indices[:, 0]
    ordered = jnp.sort(rows)
    is_first = jnp.diff(ordered, prepend=-1) > 0
    values = xp.segment_sum(gradient.data, xp.find(ordered, rows), len(rows))
    return jnp.where(is_first, ordered, gradient.shape[0]), values


def sparse(rows: Array, values: Array, like: Gradient) -> Gradient:
    return BCOO((values, rows[:, None]), shape=like.shape)


def dense(gradient: Gradient) -> Array:
    return gradient.todense() if isinstance(gradient, BCOO) else gradient


def train_step(
    model: Any, tables: list[Weight], default: Callable[..., Any], *arguments: Any
) -> Any:
    if not tables or model.run_eagerly or not model.jit_compile:
        return default(*arguments)
    (trainable, frozen, optimizer, metrics), data = arguments
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)

    def loss(trainable: list[Array]) -> tuple[Array, Any]:
        given = frozen, metrics, x, y, sample_weight, True, optimizer
        return model.compute_loss_and_updates(trainable, *given)

    gradients, rest = _gradients(loss, model.trainable_variables, trainable, tables)
    _, y_pred, frozen, metrics = rest
    trainable, optimizer = model.optimizer.stateless_apply(optimizer, gradients, trainable)
    with keras.StatelessScope(list(zip(model.metrics_variables, metrics, strict=True))):
        logs = model.compute_metrics(x, y, y_pred, sample_weight)
        metrics = [variable.value for variable in model.metrics_variables]
    return logs, (trainable, frozen, optimizer, metrics)


def _gradients(loss: Any, weights: list[Weight], values: list[Array], tables: list[Weight]) -> Any:
    """`jax.grad(loss, has_aux=True)(values)`, sparse for the tables that only `read` reaches."""

    def run(given: list[Array], zeros: dict[int, list[Array]]) -> tuple[Array, Any]:
        reads = {i: _Reads(values[i], iter(zeros[i]), private.current_trace()) for i in zeros}
        token = _READS.set({id(weights[i]): reads[i] for i in reads})
        try:
            total, rest = loss(given)
        finally:
            _READS.reset(token)
        return total, (rest, {i: reads[i].rows for i in reads})

    # A first trace shows the shape of each read, and which tables are also used directly.
    places = [i for i, weight in enumerate(weights) if id(weight) in map(id, tables)]
    no_zeros: dict[int, list[Array]] = {i: [] for i in places}
    traced, (_, (_, shapes)) = jax.make_jaxpr(run, return_shape=True)(values, no_zeros)
    used = {id(x) for equation in traced.eqns for x in equation.invars}
    zeros = {
        i: [jnp.zeros((*rows.shape, values[i].shape[1]), values[i].dtype) for rows in shapes[i]]
        for i in places
        if id(traced.jaxpr.invars[i]) not in used
    }
    (gradients, by_zeros), (rest, rows) = jax.grad(run, (0, 1), has_aux=True)(values, zeros)
    for i, parts in by_zeros.items():
        # The empty start serves a table that this step does not read.
        all_rows = jnp.concatenate([xp.arange(0), *map(jnp.ravel, rows[i])])
        all_values = jnp.concatenate([values[i][:0], *(x.reshape(-1, x.shape[-1]) for x in parts)])
        gradients[i] = sparse(*_on_every_device((all_rows, all_values)), values[i])
    return gradients, rest


def _on_every_device(arrays: tuple[Array, Array]) -> tuple[Array, Array]:
    """Otherwise each device might update its own copy of a table, and the copies be added up."""
    if (distribution := keras.distribution.distribution()) is None:
        return arrays
    whole = NamedSharding(distribution.device_mesh.backend_mesh, PartitionSpec())
    return jax.lax.with_sharding_constraint(arrays, whole)
