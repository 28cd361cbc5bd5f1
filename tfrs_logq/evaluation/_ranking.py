"""Ranks the catalogue for each query, under the rules for ties and exclusions."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq.evaluation._inputs import as_relevant_and_excluded, check_rows_exist
from tfrs_logq.evaluation._search import TopLists, search

EMPTY = -1


class Ranking(NamedTuple):
    """The top k of every query that has a relevant candidate.

    Attributes:
        served: [queries, k] candidate rows, or `EMPTY`. Ties go to the lower row, as when serving,
            so that neither the labels nor chance spread a collapsed model over the catalogue.
        hits: [queries, k] rows of the relevant candidates, `EMPTY` at all other ranks. Here they
            lose every tie.
        relevant: [N, 2] distinct pairs of (row of `hits`, candidate row).
    """

    served: NDArray
    hits: NDArray
    relevant: NDArray


def rank(
    queries: NDArray, candidates: NDArray, relevant: ArrayLike, exclude: ArrayLike | None, k: int
) -> Ranking:
    """Ranks to depth k, or to the end of a smaller catalogue."""
    num_candidates = len(candidates)
    k = min(k, num_candidates)
    relevant, exclude = as_relevant_and_excluded(relevant, exclude)
    check_rows_exist(relevant, "relevant", len(queries), num_candidates)
    check_rows_exist(exclude, "exclude", len(queries), num_candidates)

    is_evaluated = np.bincount(relevant[:, 0], minlength=len(queries)) > 0
    withheld, is_relevant, is_excluded = _unite(relevant, exclude, is_evaluated, num_candidates)
    can_hit = is_relevant & ~is_excluded
    if not can_hit.any():
        warnings.warn(
            "Every pair of `relevant` is also in `exclude`, so none can be retrieved. "
            "`exclude` should hold the training pairs only.",
            stacklevel=3,
        )

    # With the relevant candidates kept out of the search, they can be merged in by either rule.
    others, scores = search(queries[is_evaluated], candidates, withheld, k)
    is_contender = can_hit & (scores >= others.scores[:, -1][withheld[:, 0]])
    merged = others.followed_by(
        _as_lists(withheld[is_contender], scores[is_contender], len(others.scores), k)
    )
    merged.candidates[merged.scores == -np.inf] = EMPTY
    # The relevant ones are in the columns from k on, so a stable sort puts them last among equals.
    order = np.argsort(-merged.scores, axis=1, kind="stable")[:, :k]
    hits = np.where(order >= k, np.take_along_axis(merged.candidates, order, axis=1), EMPTY)
    return Ranking(merged.best(k).candidates, hits, withheld[is_relevant])


def _unite(
    relevant: NDArray, exclude: NDArray, is_evaluated: NDArray, num_candidates: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Returns the sorted distinct pairs of both sets, and which are relevant and which excluded.

    Queries that are not evaluated are dropped, and the rest renumbered from 0.
    """
    new_row = np.cumsum(is_evaluated) - 1

    def keys_of(pairs: NDArray) -> NDArray:
        query, candidate = pairs.T
        return (new_row[query] * num_candidates + candidate)[is_evaluated[query]]

    # The lowest bit says which set a pair is from: a plain sort is far quicker than `np.unique`.
    tagged = np.sort(np.concatenate([keys_of(relevant) << 1, keys_of(exclude) << 1 | 1]))
    keys, from_exclude = tagged >> 1, (tagged & 1).astype(bool)
    is_new = keys[1:] != keys[:-1]
    is_first, is_last = np.append(True, is_new), np.append(is_new, True)
    pairs = np.column_stack(np.divmod(keys[is_first], num_candidates))
    return pairs, ~from_exclude[is_first], from_exclude[is_last]


def _as_lists(pairs: NDArray, scores: NDArray, num_queries: int, k: int) -> TopLists:
    """Lays scored pairs out as one list per query, keeping its best k."""
    order = np.lexsort((pairs[:, 1], -scores, pairs[:, 0]))
    (query, candidate), scores = pairs[order].T, scores[order]
    slot = np.arange(len(query)) - np.searchsorted(query, query)
    kept = slot < k
    shape = (num_queries, slot[kept].max(initial=0) + 1)
    lists = TopLists(np.full(shape, -np.inf, scores.dtype), np.full(shape, EMPTY))
    lists.scores[query[kept], slot[kept]] = scores[kept]
    lists.candidates[query[kept], slot[kept]] = candidate[kept]
    return lists
