"""The search for many queries: one shard of the catalogue and one tile of queries at a time."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._search.copies import first_copies

SHARD_CANDIDATES = 2**16
TILE_QUERIES = 64
# A tile is scored in panels of about this many vector entries. BLAS does so small a product on the
# calling thread and within the cache, so each core can take a tile through all of its steps.
PANEL_ENTRIES = 4096
MAX_THREADS = 8


def split(vectors: NDArray, eligible: NDArray | None) -> Iterator[tuple[NDArray, NDArray]]:
    """Each shard's rows, ascending, and for each the shard's first row with the same vector."""
    rows = np.arange(len(vectors)) if eligible is None else np.flatnonzero(eligible)
    _, first, group = np.unique(first_copies(vectors)[rows], return_index=True, return_inverse=True)
    num_shards = math.ceil(len(first) / SHARD_CANDIDATES)
    shard_of = group * num_shards // max(len(first), 1)
    for number in range(num_shards):
        (inside,) = (shard_of == number).nonzero()
        yield rows[inside], rows[first[group[inside]]]


class Shard:
    """Candidates that are laid out for a quick selection.

    They are cut into blocks of neighbours, and only the k blocks with the best maxima are read. A
    score in any other block has k maxima ahead of it, also where ties go to the lower row. A tile's
    scores are [queries, place in the block, block], since NumPy reduces a middle axis fastest.
    """

    def __init__(
        self, vectors: NDArray, bias: NDArray | None, rows: NDArray, originals: NDArray, k: int
    ) -> None:
        self._rows, self._k = rows, min(k, len(rows))
        self._block_size = math.isqrt(len(rows) // (3 * self._k)) or 1
        panel = max(16, min(PANEL_ENTRIES // vectors.shape[1], 64))
        self._num_blocks = math.ceil(len(rows) / (self._block_size * panel)) * panel
        places = np.arange(self._num_blocks * self._block_size)
        self._column_of = places % self._block_size * self._num_blocks + places // self._block_size
        self._row_at = np.empty_like(places)
        self._row_at[self._column_of] = rows.take(places, mode="clip")
        self._panels = vectors[self._row_at.reshape(-1, panel)].transpose(0, 2, 1).copy()
        self._bias = None if bias is None else bias[self._row_at]
        is_copy = rows != originals
        self._copies, self._originals = map(self._columns, (rows[is_copy], originals[is_copy]))

    def _columns(self, rows: NDArray) -> NDArray:
        table = np.empty(self._rows[-1] + 1, np.intp)
        table[self._rows] = self._column_of[: len(self._rows)]
        return table[rows]

    def search(self, queries: NDArray, withheld: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The best scores, their rows, and the scores of the `withheld` pairs."""
        # All copies of a vector go into one shard, which can make it large. Its tiles then shrink.
        size = max(TILE_QUERIES // math.ceil(len(self._rows) / (2 * SHARD_CANDIDATES)), 1)
        cuts = range(size, len(queries), size)
        positions = withheld[:, 0] % size * len(self._row_at) + self._columns(withheld[:, 1])
        tiles = np.split(queries, cuts), np.split(positions, withheld[:, 0].searchsorted(cuts))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
            results = zip(*pool.map(self._search_tile, *tiles), strict=True)
        scores, rows, withheld_scores = map(np.concatenate, results)
        return scores, rows, np.where(withheld_scores < np.inf, withheld_scores, -np.inf)

    @np.errstate(all="ignore")
    def _search_tile(self, queries: NDArray, withheld: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        scores = self._score(queries)
        withheld_scores = scores.take(withheld)
        scores.put(withheld, -np.inf)
        blocks = scores.reshape(len(queries), self._block_size, self._num_blocks)
        maxima = blocks.max(axis=1)
        if not maxima.max() < np.inf:
            scores[~np.isfinite(scores)] = -np.inf
            maxima = blocks.max(axis=1)
        query, block = np.divmod(_best_positions(maxima, self._k), self._num_blocks)
        starts = query * scores.shape[1] + block
        positions = starts[..., None] + np.arange(self._block_size) * self._num_blocks
        shortlist = scores.take(positions).reshape(len(queries), -1)
        best = _best_positions(shortlist, self._k)
        found, rows = shortlist.take(best), self._row_at[positions.take(best) % scores.shape[1]]
        order = best_first(found, rows)
        found, rows = (np.take_along_axis(part, order, 1) for part in (found, rows))
        return found, rows, withheld_scores

    def _score(self, queries: NDArray) -> NDArray:
        scores = np.empty((len(queries), len(self._row_at)), queries.dtype)
        by_panel = scores.reshape(len(queries), len(self._panels), -1).transpose(1, 0, 2)
        np.matmul(np.ascontiguousarray(queries), self._panels, out=by_panel)
        scores[:, self._copies] = scores.take(self._originals, axis=1)
        if self._bias is not None:
            scores += self._bias
        scores[:, self._column_of[len(self._rows) :]] = -np.inf
        return scores


def _best_positions(values: NDArray, k: int) -> NDArray:
    """The ascending flat positions of each row's k best values. The earlier one wins a tie."""
    last = np.partition(values, -k, axis=1)[:, -k, None]
    is_kept = values >= last
    if np.count_nonzero(is_kept) > len(values) * k:
        is_tied = values == last
        room = k - np.count_nonzero(values > last, axis=1, keepdims=True)
        is_kept &= ~is_tied | (is_tied.cumsum(axis=1, dtype=np.int32) <= room)
    return np.flatnonzero(is_kept).reshape(-1, k)


def best_first(scores: NDArray, rows: NDArray) -> NDArray:
    """The order of each list, by falling score and then by row."""
    order = np.argsort(-scores, axis=1)
    # That sort is several times as quick, but leaves ties in any order.
    ordered = np.take_along_axis(scores, order, axis=1)
    has_tie = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] > -np.inf)).any(axis=1)
    order[has_tie] = np.lexsort((rows[has_tie], -scores[has_tie]))
    return order
