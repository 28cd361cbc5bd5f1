"""The losses in float64 NumPy, row by row, sharing no code with the package."""

import numpy as np
from scipy.special import expit, logsumexp

LOSSES = ("logq", "no_positive", "refined", "bilateral")
# Subclasses of `RowLoss`: one that is linear in the log-sum, and one of no shape the kernel knows.
OWN_LOSSES = ("weighted", "focal")
ALL_LOSSES = (*LOSSES, *OWN_LOSSES)
_PER_ROW = ("query_ids", "negatives", "negative_q", "negative_ids", "exclude")


def row_losses(loss, queries, candidates, real=None, **options):
    """[B] losses. `options` are those of `rows`, `t1`, `t2` and `w`. Padding is not `real`."""
    if real is not None:
        losses = np.zeros(len(queries))
        cut = without_padding(real, queries=queries, candidates=candidates, **options)
        losses[real[: len(queries)]] = row_losses(loss, **cut)
        return losses
    t1, t2, w = (options.pop(name, 1.0) for name in ("t1", "t2", "w"))
    losses = []
    for row in rows(loss, queries, candidates, t2=t2, **options):
        if row is None:
            losses.append(0.0)
            continue
        positives, own_q, scores, q, drawn = row
        log_s = logsumexp(scores - np.log(q))
        log_z = log_s - np.log(drawn)
        if loss == "logq":
            losses.append(np.logaddexp(0, log_s + np.log(own_q) - positives[0]))
        elif loss == "no_positive":
            losses.append(log_z - positives[0])
        elif loss == "refined":
            losses.append(np.logaddexp(0, log_z - positives[0]))
        elif loss == "weighted":
            losses.append(expit(positives[0] / 2) * (log_z - positives[0]))
        elif loss == "focal":
            margin = log_s + np.log(own_q) - positives[0]
            losses.append(expit(margin) ** 2 * np.logaddexp(0, margin))
        else:
            pooled = t1 * (logsumexp(positives / t1) - np.log(len(positives)))
            losses.append(w * t2 * log_z - pooled)
    return np.array(losses)


def without_padding(real, **given):
    """The arguments of `rows`, with the padded columns and their rows cut out."""
    real_rows = real[: len(given["queries"])]
    if given.get("mask") is not None:
        mask = np.broadcast_to(given["mask"], (len(real_rows), len(real)))
        given["mask"] = mask[real_rows][:, real]
    for names, kept in ((("queries", *_PER_ROW), real_rows), (("candidates", "q", "ids"), real)):
        for name in names:
            if given.get(name) is not None:
                given[name] = [given[name][i] for i in np.flatnonzero(kept)]
    for name in ("queries", "candidates"):
        given[name] = np.array(given[name]) if given[name] else np.zeros((0, 1))
    return given


def rows(
    loss,
    queries,
    candidates,
    *,
    temperature=1.0,
    t2=1.0,
    q=None,
    ids=None,
    remove_hits=False,
    query_ids=None,
    mask=None,
    num_hard=None,
    in_batch=True,
    negatives=None,
    negative_q=None,
    negative_ids=None,
    exclude=None,
):
    """Per row: (positives' scores, own q, negatives' scores, their q, n), or None for no loss."""
    queries, candidates = np.asarray(queries, np.float64), np.asarray(candidates, np.float64)
    if not len(queries):
        return
    heads = queries[:, None] if queries.ndim == 2 else queries
    scores = np.einsum("bhd,cd->bhc", heads, candidates).max(1) / temperature
    num_rows, num_columns = scores.shape
    q = np.ones(num_columns) if q is None else np.asarray(q, np.float64)
    mask = np.broadcast_to(True if mask is None else mask, scores.shape)
    remove_hits = remove_hits or loss == "refined"
    t2 = t2 if loss == "bilateral" else 1.0
    for i in range(num_rows):
        group = [i]
        if loss == "bilateral" and query_ids is not None:
            group = [k for k in range(num_rows) if query_ids[k] == query_ids[i]]
        drawn = [j for j in range(0 if in_batch else num_rows, num_columns) if j not in group]
        barred = set() if exclude is None else set(exclude[i])
        if remove_hits and ids is not None:
            barred.add(ids[i])
        kept = [
            (scores[i, j] / t2, q[j])
            for j in drawn
            if mask[i, j] and (ids is None or ids[j] not in barred)
        ]
        if num_hard:
            kept = sorted(kept, key=lambda pair: np.log(pair[1]) - pair[0])[:num_hard]
        own = [] if negatives is None else np.asarray(negatives[i], np.float64)
        for k, negative in enumerate(own):
            if negative_ids is None or negative_ids[i][k] not in barred:
                score = (heads[i] @ negative).max() / temperature / t2
                kept.append((score, 1.0 if negative_q is None else negative_q[i][k]))
        if not kept or not mask[i, i]:
            yield None
        else:
            positives = np.array([scores[i, k] for k in group if mask[k, k]])
            yield positives, q[i], *np.array(kept).T, len(drawn) + len(own)


def slope(function, point, direction, step=1e-6):
    """The derivative of `function` at `point` along `direction`, by central differences."""
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)
