"""Runs the kernel compiled and, under a Keras distribution, on each device's own rows."""

import functools

import jax
import keras
from jax.sharding import Mesh, PartitionSpec

from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.common import launch as common
from tfrs_logq._frameworks.common.launch import Core, Derivative, Plan, Problem, Solution
from tfrs_logq._frameworks.records import Array, map_arrays

_Settings = tuple[Core, Plan, common.TileSizes]


def tile_sizes() -> common.TileSizes:
    # A traced array has no device, and this is where a step goes unless its inputs are elsewhere.
    device = jax.config.jax_default_device or jax.default_backend()
    return common.CPU if getattr(device, "platform", device) == "cpu" else common.GPU


def kernel(core: Core, problem: Problem, derivative: Derivative, plan: Plan) -> Solution:
    settings = core, plan._replace(in_blocks=plan.merges), tile_sizes()
    distribution = keras.distribution.distribution()
    if distribution is None or distribution.batch_dim_name is None:
        return _on_one_device(problem, derivative, settings)
    mesh, axis = distribution.device_mesh.backend_mesh, distribution.batch_dim_name
    return core.Solution(*_by_rows(problem, derivative, settings, mesh, axis))


@functools.partial(jax.jit, static_argnums=2)
def _on_one_device(problem: Problem, derivative: Derivative, settings: _Settings) -> Solution:
    core, plan, sizes = settings
    if core.is_small(problem, sizes):
        return core.whole(problem, derivative, plan)
    return core.solve(problem, derivative, plan=plan, sizes=sizes)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _by_rows(
    problem: Problem, derivative: Derivative, settings: _Settings, mesh: Mesh, axis: str
) -> tuple[Array, Array]:
    def on_device(rows: tuple[Array, ...], shared: Problem) -> tuple[Array, Array]:
        queries, attributes, derivative, is_wanted = rows
        own = shared.with_rows(queries, attributes, is_wanted)
        sums, by_column = _on_one_device(own, derivative, settings)
        return sums, jax.lax.psum(by_column, axis)

    count, split, whole = xp.size(problem.queries), PartitionSpec(axis), PartitionSpec()
    # A padding row has a derivative of 0, and so adds nothing to the columns' gradients.
    rows_per_device = (count + mesh.shape[axis] - 1) // mesh.shape[axis]
    padded_count = rows_per_device * mesh.shape[axis]
    rows = (problem.queries, problem.selection.rows, derivative, problem.is_wanted)
    sums, by_column = jax.shard_map(
        on_device, mesh=mesh, in_specs=(split, whole), out_specs=(split, whole), check_vma=False
    )(map_arrays(lambda x: xp.pad(x, padded_count), rows), problem.with_rows(None, None, None))
    return map_arrays(lambda x: x[:count], sums), by_column
