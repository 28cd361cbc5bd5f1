"""What each framework's folder provides."""

from typing import Any, Protocol, TypeAlias

from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.tiles import TileSizes

# The core's records, which `_core/kernel/records.py` defines.
Problem: TypeAlias = Any
Slope: TypeAlias = Any
Plan: TypeAlias = Any
Solution: TypeAlias = Any


class Core(Protocol):
    """What a launcher is handed: the functions of `_core.kernel`."""

    def Solution(self, sums: Any, by_column: Array) -> Any: ...
    def is_small(self, problem: Problem, sizes: TileSizes) -> Array: ...
    def whole(self, problem: Problem, slope: Slope, plan: Plan) -> Solution: ...
    def solve(self, problem: Problem, slope: Slope, **settings: Any) -> Solution: ...
    def sweep(self, tiles: Any, *share: Any, plan: Plan) -> Solution: ...
