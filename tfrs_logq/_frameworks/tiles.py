"""How many scores the kernel holds at once, on each kind of device."""

from typing import NamedTuple


class TileSizes(NamedTuple):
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
