"""Ranks the catalogue for each query, under the rules for ties and exclusions."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._search.exact import EMPTY, Catalogue, TopLists, search
from tfrs_logq.evaluation._inputs import Labels, check_rows_exist


class Ranking(NamedTuple):
    """The top k of every query that has a relevant candidate.

    Attributes:
        served: [queries, k] candidate rows, or `EMPTY`. Ties go to the lower row, as when serving,
            so that a model whose scores are all equal gets a low coverage.
        hits: [queries, k] the same lists, with `EMPTY` in place of all but the relevant candidates.
            In these lists a relevant candidate loses every tie.
        gains: [queries, k] the grade of each hit, 0 at all other ranks.
        ideal_gains: [queries, at most k] each query's grades, highest first.
        relevant: [N] the candidate row of each distinct relevant pair.
        num_relevant: [queries] how many of these each query has.
        is_evaluated: For each row of the query embeddings, whether it is among these queries.
        num_eligible: The number of candidates that were ranked.
    """

    served: NDArray
    hits: NDArray
    gains: NDArray
    ideal_gains: NDArray
    relevant: NDArray
    num_relevant: NDArray
    is_evaluated: NDArray
    num_eligible: int

    def is_hit(self, k: int) -> NDArray:
        return self.hits[:, :k] != EMPTY


class Judgements(NamedTuple):
    """The distinct pairs that are relevant or excluded, of the queries that have a relevant one.

    Attributes:
        pairs: [N, 2], sorted, with those queries numbered from 0.
        grades: [N], 0 for a pair that is only excluded.
        can_hit: [N] whether a pair is relevant and not excluded.
        is_evaluated: As in `Ranking`.
    """

    pairs: NDArray
    grades: NDArray
    can_hit: NDArray
    is_evaluated: NDArray


def judge(labels: Labels, num_queries: int, candidates: Catalogue) -> Judgements:
    """Checks and sorts the pairs, which is the part of the work that needs no scores."""
    num_candidates = len(candidates.vectors)
    check_rows_exist(labels.relevant, "relevant", num_queries, num_candidates)
    check_rows_exist(labels.exclude, "exclude", num_queries, num_candidates)
    is_graded = labels.grades > 0
    labels = Labels(
        labels.relevant.compress(is_graded, axis=0), labels.grades[is_graded], labels.exclude
    )
    is_evaluated = np.bincount(labels.relevant[:, 0], minlength=num_queries) > 0
    pairs, grades, is_excluded = _unite(labels, is_evaluated, num_candidates)
    can_hit = (grades > 0) & ~is_excluded
    num_relevant, num_open = np.count_nonzero(grades), np.count_nonzero(can_hit)
    if not num_open:
        warnings.warn(
            f"Every pair of `relevant` is also in `exclude`, so none of the {num_relevant} can be "
            "retrieved. `exclude` should hold the training pairs only.",
            stacklevel=3,
        )
    elif candidates.eligible is not None and not candidates.eligible[pairs[:, 1][can_hit]].any():
        warnings.warn(
            "No candidate of `relevant` is both `eligible` and outside `exclude`, so none can be "
            "retrieved. `eligible` should select the candidates to keep.",
            stacklevel=3,
        )
    elif num_open < num_relevant:
        warnings.warn(
            f"{num_relevant - num_open} of the {num_relevant} pairs of `relevant` are also in "
            "`exclude`, and count as misses. If repeats should be retrievable, take them out of "
            "`exclude`; if not, out of `relevant`.",
            stacklevel=3,
        )
    return Judgements(pairs, grades, can_hit, is_evaluated)


def rank(queries: NDArray, candidates: Catalogue, judgements: Judgements, k: int) -> Ranking:
    """Ranks to depth k, or to the end of a smaller catalogue."""
    withheld, grades, can_hit, is_evaluated = judgements
    vectors, _, eligible = candidates
    k = min(k, len(vectors))
    is_relevant = grades > 0
    # The relevant candidates are kept out of the search, and merged in under each rule for ties.
    others, scores = search(queries[is_evaluated], candidates, withheld, k)
    is_contender = can_hit & (scores > -np.inf) & (scores >= others.scores[:, -1][withheld[:, 0]])
    served, hits, gains = _merge(
        others, withheld.compress(is_contender, axis=0), scores[is_contender], grades[is_contender]
    )
    query, relevant = withheld.compress(is_relevant, axis=0).T
    grades = grades[is_relevant]
    ideal_gains = _pick(grades, _lay_out(query, [-grades], len(served), k), 0)
    return Ranking(
        served,
        hits,
        gains,
        ideal_gains,
        relevant,
        np.bincount(query),
        is_evaluated,
        len(vectors) if eligible is None else int(eligible.sum()),
    )


def _unite(
    labels: Labels, is_evaluated: NDArray, num_candidates: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Returns the sorted distinct pairs of both sets, their grades, and which are excluded.

    Queries that are not evaluated are dropped, and the rest renumbered from 0.
    """
    new_row = np.cumsum(is_evaluated) - 1

    def keys_of(pairs: NDArray) -> NDArray:
        query, candidate = pairs.T
        return (new_row[query] * num_candidates + candidate)[is_evaluated[query]]

    relevant_keys = keys_of(labels.relevant)
    # The lowest bit says which set a pair is from: a plain sort is far quicker than `np.unique`.
    tagged = np.sort(np.concatenate([relevant_keys << 1, keys_of(labels.exclude) << 1 | 1]))
    keys, from_exclude = tagged >> 1, (tagged & 1).astype(bool)
    is_last = np.append(keys[1:] != keys[:-1], True)
    keys = keys[is_last]
    grades = np.zeros(len(keys))
    np.maximum.at(grades, np.searchsorted(keys, relevant_keys), labels.grades)
    return np.column_stack(np.divmod(keys, num_candidates)), grades, from_exclude[is_last]


def _merge(
    others: TopLists, pairs: NDArray, scores: NDArray, grades: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """Merges sorted relevant pairs into the lists. Returns `served`, `hits` and `gains`."""
    num_queries, k = others.scores.shape
    query, candidate = pairs.T

    def merged(own: NDArray, values: NDArray, entries: NDArray, filler: float) -> NDArray:
        return np.hstack([own, _pick(values, entries, filler)])

    entries = _lay_out(query, [-scores], num_queries, k)
    rows = merged(others.candidates, candidate, entries, EMPTY)
    order = np.lexsort((rows, -merged(others.scores, scores, entries, -np.inf)))[:, :k]
    served = np.take_along_axis(rows, order, axis=1)
    entries = _lay_out(query, [-scores, grades], num_queries, k)
    # The relevant ones are in the columns from k on, so a stable sort puts them last among equals.
    order = np.argsort(-merged(others.scores, scores, entries, -np.inf), kind="stable")[:, :k]
    entries = np.pad(entries, [(0, 0), (k, 0)], constant_values=EMPTY)
    ranked = np.take_along_axis(entries, order, axis=1)
    return served, _pick(candidate, ranked, EMPTY), _pick(grades, ranked, 0)


def _lay_out(query: NDArray, keys: list[NDArray], num_queries: int, k: int) -> NDArray:
    """For each query, the positions of its first k entries by `keys`, padded with `EMPTY`."""
    order = np.lexsort([*reversed(keys), query])
    slot = np.arange(len(query)) - np.searchsorted(query, query)
    kept = slot < k
    entries = np.full((num_queries, slot[kept].max(initial=0) + 1), EMPTY)
    entries[query[kept], slot[kept]] = order[kept]
    return entries


def _pick(values: NDArray, entries: NDArray, filler: float) -> NDArray:
    """`EMPTY` is -1, so it picks the filler at the end."""
    return np.append(values, values.dtype.type(filler))[entries]
