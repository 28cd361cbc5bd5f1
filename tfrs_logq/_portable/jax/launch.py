"""Runs the kernel compiled and, under a Keras distribution, on each device's own rows."""

import functools

import jax
import keras
from jax.sharding import Mesh, PartitionSpec

from tfrs_logq import _backend as xp
from tfrs_logq._backend import Array
from tfrs_logq._core.kernel import blocks, solving, tiling
from tfrs_logq._core.kernel.records import Plan, Problem, Slope, Solution
from tfrs_logq._core.kernel.tiling import Rows, TileSizes
from tfrs_logq._core.selection import RowMarks


def _on_cpu() -> bool:
    # A traced array has no device, and this is where a step goes unless its inputs are elsewhere.
    device = jax.config.jax_default_device or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def tile_sizes() -> TileSizes:
    return tiling.CPU if _on_cpu() else tiling.GPU


def gains_by_bfloat16() -> bool:
    return not _on_cpu()


def kernel(problem: Problem, slope: Slope | None, plan: Plan) -> Solution:
    sizes, distribution = tile_sizes(), keras.distribution.distribution()
    if not gains_by_bfloat16():
        problem = problem._replace(half_scale=None)
    plan = plan._replace(in_blocks=plan.merges)
    if distribution is None or distribution.batch_dim_name is None:
        return _on_one_device(problem, slope, plan, sizes)
    mesh = distribution.device_mesh.backend_mesh
    return _by_rows(problem, slope, plan, sizes, mesh, distribution.batch_dim_name)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _on_one_device(problem: Problem, slope: Slope | None, plan: Plan, sizes: TileSizes) -> Solution:
    if tiling.is_small(problem, sizes):
        return blocks.whole(problem, slope, plan)
    return solving.solve(problem, slope, plan=plan, sizes=sizes)


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _by_rows(
    problem: Problem, slope: Slope | None, plan: Plan, sizes: TileSizes, mesh: Mesh, axis: str
) -> Solution:
    def on_device(rows: Rows, is_wanted: Array | None, shared: Problem) -> Solution:
        rules = shared.selection._replace(rows=rows.marks)
        own = shared._replace(queries=rows.queries, selection=rules, is_wanted=is_wanted)
        sums, by_column = _on_one_device(own, rows.slope, plan, sizes)
        return Solution(sums, jax.lax.psum(by_column, axis))

    count, split, whole = xp.size(problem.queries), PartitionSpec(axis), PartitionSpec()
    # A row that fills up has a slope of 0, and so adds nothing to the columns' gradients.
    room = count + -count % mesh.shape[axis]
    rows = (Rows(problem.queries, problem.selection.rows, slope), problem.is_wanted)
    rules = problem.selection._replace(rows=RowMarks())
    shared = problem._replace(queries=None, selection=rules, is_wanted=None)
    sums, by_column = jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(split, split, whole),
        out_specs=Solution(split, whole),
        check_vma=False,
    )(*xp.map_arrays(lambda x: xp.pad(x, room), rows), shared)
    return Solution(xp.map_arrays(lambda x: x[:count], sums), by_column)
