"""Runs the kernel eagerly, on arrays that are just as large as what packing leaves."""

from tfrs_logq._frameworks.common import launch as common
from tfrs_logq._frameworks.common.launch import Core, Derivative, Plan, Problem, Solution
from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.torch import arrays as xp

# Each pass over a tile is a call from Python, so few large tiles are quickest.
_CPU = common.CPU._replace(small_scores=1024**2, max_rows=1024)


def tile_sizes(x: Array) -> common.TileSizes:
    return _CPU if x.device.type == "cpu" else common.GPU


def kernel(core: Core, problem: Problem, derivative: Derivative, plan: Plan) -> Solution:
    sizes = tile_sizes(problem.queries)
    is_small = core.is_small(problem, sizes)
    # For a small batch on an accelerator, a second pass costs less than the wait for this answer.
    if problem.queries.is_cpu or not is_small:
        plan = plan._replace(shifts_scores=_may_be_huge(problem))
    if is_small:
        return core.whole(problem, derivative, plan)
    return core.solve(problem, derivative, plan, sizes, lambda _, packed: map(int, packed))


def _may_be_huge(problem: Problem) -> bool:
    """Whether a score can pass 1,024, where float32 rounds a bias by more than 6e-5."""
    query, column = (
        xp.max(x.norm(dim=-1).flatten(), 0) for x in (problem.queries, problem.columns)
    )
    return xp.known(query * column > 1024) is not False
