"""Runs the kernel eagerly, on arrays that are just as large as what packing leaves."""

import torch

from tfrs_logq._frameworks import tiles
from tfrs_logq._frameworks.protocol.launch import Core, Plan, Problem, Slope, Solution
from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.tiles import TileSizes
from tfrs_logq._frameworks.torch import arrays as xp

# Each pass over a tile is a call from Python, so few large tiles are quickest.
_CPU = tiles.CPU._replace(small_scores=1024**2, max_rows=1024)


def tile_sizes(x: Array) -> TileSizes:
    return _CPU if x.device.type == "cpu" else tiles.GPU


def gains_by_bfloat16(x: Array) -> bool:
    if x.is_cuda:
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return x.is_cpu and torch.cpu._is_amx_tile_supported()


def kernel(core: Core, problem: Problem, slope: Slope, plan: Plan) -> Solution:
    sizes, plan = tile_sizes(problem.queries), plan._replace(shifts_scores=_may_be_huge(problem))
    if problem.half_scale is not None and not gains_by_bfloat16(problem.queries):
        problem = problem._replace(half_scale=None)
    if core.is_small(problem, sizes):
        return core.whole(problem, slope, plan)
    return core.solve(problem, slope, plan=plan, sizes=sizes, room=_just_enough)


def _may_be_huge(problem: Problem) -> bool:
    """Whether a score can pass 1,024, where float32 rounds a bias by more than 6e-5."""
    query, column = (
        xp.max(x.norm(dim=-1).flatten(), 0) for x in (problem.queries, problem.columns)
    )
    return xp.known(query * column > 1024) is not False


def _just_enough(given: object, packed: tuple[Array, Array]) -> tuple[int, int]:
    return int(packed[0]), int(packed[1])
