"""How each framework runs the kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

# What a launcher is handed: the module `_core.kernel`, with its functions.
Core: TypeAlias = Any
# The core's records, which `_core/kernel/records.py` defines.
Problem: TypeAlias = Any
Derivative: TypeAlias = Any
Plan: TypeAlias = Any
Solution: TypeAlias = Any

# Chooses the tiles for the device, and runs the core on them.
kernel: Callable[[Core, Problem, Derivative, Plan], Solution]


class TileSizes(NamedTuple):
    """How many scores the kernel holds at once, on a kind of device."""

    # Up to this many scores are formed at once, with no loop.
    small_scores: int
    block_scores: int
    # A tile's exponentials are held until its rows' sums are known.
    tile_bytes: int
    min_rows: int
    max_rows: int
    min_tiles: int = 1
    alignment: int = 16


CPU = TileSizes(
    small_scores=160**2, block_scores=2**19, tile_bytes=2**24, min_rows=64, max_rows=512
)
GPU = TileSizes(
    small_scores=2048**2, block_scores=2**25, tile_bytes=2**28, min_rows=256, max_rows=4096
)
