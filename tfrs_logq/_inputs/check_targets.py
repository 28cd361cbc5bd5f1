"""Checks the call of a loss: `y_pred` as scores or as stacked embeddings, and `y_true` to match."""

from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._core import scoring
from tfrs_logq._core.dense import DROPPED, LabelledScores
from tfrs_logq._core.formula import Formula
from tfrs_logq._core.selection import ColumnAttributes, RowAttributes, Selection
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._inputs import ids, numbers
from tfrs_logq._inputs.check_embeddings import EmbeddingArguments
from tfrs_logq._inputs.correct import Estimator


def predictions(y_pred: Array) -> Array:
    tensor = check.floating("y_pred", y_pred)
    return check.ranked("y_pred", tensor, (2, 3), "[B, C] scores or [B, 2, D] embeddings")


def stacked(
    y_true: Array, y_pred: Array, sample_weight: Array | None, mask: Array | None
) -> EmbeddingArguments:
    """Splits [B, 2, D] embeddings into queries and candidates. A Keras `mask` marks padding."""
    checks, count = Checks(), xp.size(y_pred, 1)
    message = "`y_pred` of rank 3 must stack a query and its item as [B, 2, D], got [B, {}, D]."
    checks.require(xp.equal(count, 2), message, count)
    if mask is not None and xp.rank(mask) == 2:
        mask = xp.all(xp.cast(mask, "bool"), 1)
        if xp.is_array(sample_weight) and check.shape(xp.asarray(sample_weight))[1:] == (2,):
            # Keras 2's `compile` has multiplied the weights by the mask.
            sample_weight = xp.asarray(sample_weight)[:, 0]
    item_ids = checks.after(_item_ids(checks, y_true, y_pred))
    y_pred = checks.or_nan(y_pred)
    queries, candidates = y_pred[:, 0], y_pred[:, 1]
    return EmbeddingArguments(
        queries, candidates, sample_weight, candidate_ids=item_ids, candidate_mask=mask
    )


def labelled(
    y_true: Array, y_pred: Array, temperature: Array, frequency: Estimator | None, formula: Formula
) -> LabelledScores:
    checks = Checks()
    given = xp.cast(y_pred, check.working_dtype(y_pred))
    # A dropped score, once divided, could overflow and spoil the temperature's gradient.
    scores = given if temperature is None else xp.maximum(given, -1e30)
    scores = scoring.tempered(scores, numbers.temperature(checks, temperature))
    rows, columns = xp.size(scores, 0), xp.size(scores, 1)
    if frequency is None:
        labels = _labels(checks, y_true, scores, formula.positive_temperature is not None)
        no_bias = xp.full([columns], 0, xp.dtype(scores))
        rules = Selection(RowAttributes(), ColumnAttributes(no_bias))
    else:
        message = "With `frequency=`, `y_pred` must be the batch's [B, B] scores, got [{}, {}]."
        checks.require(xp.equal(rows, columns), message, rows, columns)
        item_ids = checks.after(_item_ids(checks, y_true, scores))
        q = frequency(item_ids, check.all_true(item_ids))
        log_q = numbers.log_q(q, None, xp.dtype(scores))
        keys = ids.keys(item_ids)
        labels = xp.equal(xp.expand_dims(xp.arange(rows), 1), xp.arange(rows))
        rules = Selection(RowAttributes(item=keys), ColumnAttributes(-log_q, item=keys))
    is_dropped = given < DROPPED / 2
    return checks.after(LabelledScores(checks.or_nan(scores), is_dropped, labels, rules))


def _item_ids(checks: Checks, y_true: Array, y_pred: Array) -> Array:
    item_ids = ids.as_ids("y_true", y_true, checks)
    return checks.vector("y_true", item_ids, xp.size(y_pred), "rows in `y_pred`")


def _labels(checks: Checks, y_true: Array, scores: Array, takes_several: bool) -> Array:
    advice = "To pass item ids as `y_true`, build the loss with `frequency=`."
    labels = xp.asarray(y_true)
    if ids.is_text(labels) or (xp.shape(labels) is not None and xp.rank(labels) != 2):
        raise ValueError(
            f"`y_true` must be [B, C] labels, got {xp.dtype(labels)} of shape {xp.shape(labels)}. "
            + advice
        )
    labels = xp.cast(xp.ensure_shape(labels, [None, None]), xp.dtype(scores))
    message = "`y_true` has shape [{}, {}], but `y_pred` has shape [{}, {}]. " + advice
    checks.same_first_sizes(labels, scores, message)
    is_positive = checks.booleans("y_true", labels)
    if not takes_several:
        most = xp.max(xp.sum(labels, 1))
        message = "`y_true` has a row with {} positives. Only BilateralSoftmax takes several."
        checks.require(most <= 1, message, most)
    return is_positive
