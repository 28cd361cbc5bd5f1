"""Packs, sweeps and unpacks. Nothing here is differentiable."""

from collections.abc import Callable

from tfrs_logq._core.kernel import packing, sweeping, tiling
from tfrs_logq._core.kernel.records import Derivative, Plan, Problem, Solution
from tfrs_logq._frameworks import Size, xp
from tfrs_logq._frameworks.common.launch import TileSizes

# Takes (rows, columns) before and after packing, and returns how many of each to allocate.
Room = Callable[[tuple[Size, Size], tuple[Size, Size]], tuple[Size, Size]]


def solve(
    problem: Problem,
    derivative: Derivative | None,
    plan: Plan,
    sizes: TileSizes,
    room: Room = lambda given, packed: given,
    sweep: Callable[..., Solution] = sweeping.sweep,
) -> Solution:
    """A framework may pass its own `room`, and its own way to run `sweeping.sweep`."""
    rows, columns = packing.of_rows(problem), packing.of_columns(problem, plan)
    given = (xp.size(problem.queries), xp.size(problem.columns))
    grid = tiling.grid(problem, *room(given, (rows.count, columns.count)), plan, sizes)
    packed = packing.pack(problem, derivative, rows, columns, grid)
    return packing.unpack(problem, derivative, packed, sweep(packed.tiles, plan=plan))
