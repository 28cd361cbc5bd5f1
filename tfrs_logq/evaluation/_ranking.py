"""Ranks the catalogue for each query, under the rules for ties and exclusions."""

import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._search.exact import EMPTY, Catalogue, contenders, scores_of
from tfrs_logq.evaluation._inputs import Labels, check_rows_exist


class Ranking(NamedTuple):
    """The top k of every query that has a relevant candidate.

    Attributes:
        served: [queries, k] candidate rows, or `EMPTY`. Ties go to the lower row, as when serving,
            so that a model whose scores are all equal gets a low coverage.
        hits: [queries, k] the same lists, with `EMPTY` in place of all but the relevant candidates.
            In these lists a relevant candidate loses every tie.
        gains: [queries, k] the grade of each hit, 0 at all other ranks.
        ideal_gains: [queries, k] each query's grades, highest first.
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
    """The distinct pairs of the queries that have a relevant one, with those numbered from 0."""

    labels: Labels  # sorted, with each pair's highest grade
    is_evaluated: NDArray  # as in `Ranking`


def judge(labels: Labels, num_queries: int, candidates: Catalogue) -> Judgements:
    """Checks and sorts the pairs, which is the part of the work that needs no scores."""
    count = len(candidates.vectors)
    check_rows_exist(labels.relevant, "relevant", num_queries, count)
    check_rows_exist(labels.exclude, "exclude", num_queries, count)
    relevant, grades = labels.relevant[labels.grades > 0], labels.grades[labels.grades > 0]
    is_evaluated = np.bincount(relevant[:, 0], minlength=num_queries) > 0

    def keys_of(pairs: NDArray) -> NDArray:
        query, candidate = pairs.T
        return ((is_evaluated.cumsum() - 1)[query] * count + candidate)[is_evaluated[query]]

    keys, excluded = keys_of(relevant), np.sort(keys_of(labels.exclude))
    order = np.lexsort((grades, keys))
    highest = order[np.diff(keys[order], append=-1) != 0]
    keys, grades = keys[highest], grades[highest]
    can_hit = excluded.searchsorted(keys) == excluded.searchsorted(keys, "right")
    relevant, exclude = (np.column_stack(np.divmod(each, count)) for each in (keys, excluded))
    _warn_of_misses(relevant[can_hit, 1], len(relevant), candidates.eligible)
    return Judgements(Labels(relevant, grades, exclude), is_evaluated)


def _warn_of_misses(not_excluded: NDArray, num_relevant: int, eligible: NDArray | None) -> None:
    if not len(not_excluded):
        warnings.warn(
            f"Every pair of `relevant` is also in `exclude`, so none of the {num_relevant} can be "
            "retrieved. `exclude` should hold the training pairs only.",
            stacklevel=4,
        )
    elif eligible is not None and not eligible[not_excluded].any():
        warnings.warn(
            "No candidate of `relevant` is both `eligible` and outside `exclude`, so none can be "
            "retrieved. `eligible` should select the candidates to keep.",
            stacklevel=4,
        )
    elif num_excluded := num_relevant - len(not_excluded):
        warnings.warn(
            f"{num_excluded} of the {num_relevant} pairs of `relevant` are also in "
            "`exclude`, and count as misses. If repeats should be retrievable, take them out of "
            "`exclude`; if not, out of `relevant`.",
            stacklevel=4,
        )


@np.errstate(all="ignore")
def rank(queries: NDArray, candidates: Catalogue, judgements: Judgements, k: int) -> Ranking:
    """Ranks to depth k, or to the end of a smaller catalogue."""
    (relevant, grades, exclude), is_evaluated = judgements
    count, num_relevant = len(candidates.vectors), np.bincount(relevant[:, 0])
    k, starts = min(k, count), [0, *num_relevant.cumsum().tolist()]
    served, ranked = np.full((2, len(num_relevant), k), EMPTY)
    gains, ideal_gains, grade_of = np.zeros(served.shape), np.zeros(served.shape), np.zeros(count)
    for query, scores in enumerate(scores_of(queries[is_evaluated], candidates, exclude)):
        own, rows = slice(starts[query], starts[query + 1]), contenders(scores, k)
        grade_of[relevant[own, 1]] = grades[own]
        served[query, : len(rows)] = rows[(-scores[rows]).argsort(kind="stable")[:k]]
        best = rows[np.lexsort((grade_of[rows], -scores[rows]))[:k]]  # A higher grade loses a tie.
        ranked[query, : len(best)], gains[query, : len(best)] = best, grade_of[best]
        ideal_gains[query, : num_relevant[query]] = np.sort(grades[own])[::-1][:k]
        grade_of[relevant[own, 1]] = 0
    hits = np.where(gains > 0, ranked, EMPTY)
    size = count if candidates.eligible is None else int(candidates.eligible.sum())
    return Ranking(
        served, hits, gains, ideal_gains, relevant[:, 1], num_relevant, is_evaluated, size
    )
