"""The metrics by their definitions: float64, one query at a time, with a full sort."""

import math

import numpy as np


def top_lists(queries, candidates, relevant, exclude, k):
    """Yields, per evaluated query: its relevant set, the pessimistic list and the served list."""
    for row, query in enumerate(np.asarray(queries, np.float64)):
        wanted = {item for user, item in relevant if user == row}
        if not wanted:
            continue
        with np.errstate(invalid="ignore"):
            scores = (np.asarray(candidates, np.float64) * query).sum(axis=1)
        allowed = set(np.flatnonzero(np.isfinite(scores)).tolist())
        allowed -= {item for user, item in exclude if user == row}
        pessimistic = sorted((-scores[item], item in wanted, item) for item in allowed)
        served = sorted((-scores[item], item) for item in allowed)
        yield wanted, [entry[-1] for entry in pessimistic[:k]], [entry[-1] for entry in served[:k]]


def metrics(queries, candidates, relevant, exclude, k):
    rows, covered = [], set()
    for wanted, ranked, served in top_lists(queries, candidates, relevant, exclude, k):
        ranks = [rank for rank, item in enumerate(ranked, 1) if item in wanted]
        dcg = sum(1 / math.log2(rank + 1) for rank in ranks)
        ideal = sum(1 / math.log2(rank + 2) for rank in range(min(k, len(wanted))))
        rows.append(
            [len(ranks) / len(wanted), dcg / ideal, bool(ranks), 1 / ranks[0] if ranks else 0]
        )
        covered.update(served)
    names = [f"recall@{k}", f"ndcg@{k}", f"hit_rate@{k}", f"mrr@{k}", f"coverage@{k}"]
    return dict(zip(names, [*np.mean(rows, axis=0), len(covered) / len(candidates)], strict=True))


def graded_rows(queries, candidates, relevant, exclude, grades, k):
    """[queries, 3]: precision, average precision and NDCG. Among equals, lower grades go first."""
    rows = np.full((len(queries), 3), np.nan)
    for row, query in enumerate(queries):
        grade_of = {}
        for grade, (user, item) in sorted(zip(grades, map(tuple, relevant), strict=True)):
            if user == row and grade:
                grade_of[item] = grade
        if grade_of:
            scores = best_first(query, candidates, exclude[exclude[:, 0] == row, 1])
            order = sorted((-score, grade_of.get(item, 0)) for item, score in scores.items())
            gains = [gain for _, gain in order[:k]]
            ranks = [rank for rank, gain in enumerate(gains, 1) if gain]
            dcg, ideal = (
                sum(gain / math.log2(rank + 1) for rank, gain in enumerate(values[:k], 1))
                for values in (gains, sorted(grade_of.values(), reverse=True))
            )
            precisions = sum(hits / rank for hits, rank in enumerate(ranks, 1))
            rows[row] = len(ranks) / k, precisions / min(k, len(grade_of)), dcg / ideal
    return rows


def best_first(query, candidates, barred):
    """The score of each candidate that can be retrieved, in the order of serving."""
    with np.errstate(invalid="ignore"):
        scores = (np.asarray(candidates, np.float64) * query).sum(axis=1)
    order = np.argsort(-scores, kind="stable")
    return {
        item: scores[item] for item in order if np.isfinite(scores[item]) and item not in barred
    }
