"""How each framework runs the kernel."""

from typing import Any, Protocol, TypeAlias

from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.tiles import TileSizes

# The core's records, which `_core/kernel/records.py` defines.
Problem: TypeAlias = Any
Derivative: TypeAlias = Any
Plan: TypeAlias = Any
Solution: TypeAlias = Any


class Core(Protocol):
    """What a launcher is handed: the functions of `_core.kernel`."""

    def is_small(self, problem: Problem, sizes: TileSizes) -> Array: ...
    def whole(self, problem: Problem, derivative: Derivative, plan: Plan) -> Solution: ...
    def solve(self, *arguments: Any, **settings: Any) -> Solution: ...
    def solution(self, sums: Any, by_column: Array) -> Solution: ...
    def sweep(self, tiles: Any, first: Any, stride: Any, *, plan: Plan) -> Solution: ...


class Launch(Protocol):
    def kernel(self, core: Core, problem: Problem, derivative: Derivative, plan: Plan) -> Solution:
        """Chooses the tiles for the device, and runs `core` on them."""
