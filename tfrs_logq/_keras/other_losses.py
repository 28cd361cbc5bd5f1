"""Losses that are not ours, on a score matrix in which a huge negative number marks a drop.

That number has no effect on a plain softmax. Any other loss gets only the kept columns, or raises.
Keras gives a loss no way to leave columns out, so its own classes are told apart here, by type.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfrs_logq._checks import Checks
from tfrs_logq._core import dense, logspace, reduction
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._core.dense import ScoreMatrix
from tfrs_logq._frameworks import Array, ids, replicas, xp
from tfrs_logq._keras.platform import keras

AnyLoss = Callable[..., Array]

_built_in = keras.losses
# Each of these is a mean of one term per column.
_PER_COLUMN = (
    _built_in.BinaryCrossentropy,
    _built_in.BinaryFocalCrossentropy,
    _built_in.Hinge,
    _built_in.Huber,
    _built_in.LogCosh,
    _built_in.MeanAbsoluteError,
    _built_in.MeanAbsolutePercentageError,
    _built_in.MeanSquaredError,
    _built_in.MeanSquaredLogarithmicError,
    _built_in.Poisson,
    _built_in.SquaredHinge,
)
_SOFTMAXES = (_built_in.CategoricalCrossentropy, _built_in.CategoricalFocalCrossentropy)
_IGNORE_DROPS = (_built_in.CategoricalHinge, _built_in.KLDivergence)
# A loss above this has used a dropped score, since real scores give nothing near it.
_MAX_LOSS = 1e25


class Unpadded(NamedTuple):
    matrix: ScoreMatrix
    rows: Array | None  # each row's position in the padded batch, if padding was removed
    is_real: Array | None  # marks the real rows, if padding could not be removed


def unpadded(batch: Batch, pool: Pool, options: Options) -> Unpadded:
    """The matrix as other losses and metrics expect it."""
    rows = None if batch.is_real is None else ids.positions(batch.is_real)
    if rows is None:
        return Unpadded(dense.matrix(batch, pool, options), None, batch.is_real)
    drawn = ids.positions(logspace.is_kept(-pool.candidates.log_q))
    labels, scores, is_kept, weights = dense.matrix(batch, pool, options, drawn)
    labels, is_kept = (xp.take(part, rows) for part in (labels, is_kept))
    matrix = ScoreMatrix(labels, xp.lookup(scores, rows), is_kept, xp.lookup(weights, rows))
    return Unpadded(matrix, rows, None)


def value(loss: Any, given: Unpadded, batch: Batch, is_weighted: bool) -> Array:
    """The value of `loss`. If it is not reduced, it has a 0 for each padded row of `batch`."""
    matrix = given.matrix
    is_masked = given.is_real is not None and isinstance(loss, _built_in.Loss)
    if _over_kept_columns(loss) is not None or is_masked:
        kind = loss.reduction or "none"
        reduce = reduction.of(kind, matrix.weights, given.is_real, replicas.divisor)
        result = reduce(row_losses(loss, matrix))
    else:
        scores, weights = matrix.scores, matrix.weights if is_weighted else None
        if batch.mask is not None or given.is_real is not None:
            has_loss = _has_positive(matrix)
            scores, weights = (logspace.or_zero(has_loss, x) for x in (scores, matrix.weights))
        result = loss(y_true=matrix.labels, y_pred=scores, sample_weight=weights)
    result = _checked(loss, matrix, result)
    if given.rows is None or xp.shape(result) == ():
        return result
    return xp.segment_sum(result, given.rows, xp.size(batch.weights))


def row_losses(loss: keras.losses.Loss, matrix: ScoreMatrix) -> Array:
    """The [B] losses, with 0 where the positive is masked."""
    has_loss, special = _has_positive(matrix), _over_kept_columns(loss)
    if special is not None:
        return logspace.or_zero(has_loss, special(loss, matrix))
    scores = logspace.or_zero(has_loss, matrix.scores)
    return logspace.or_zero(has_loss, loss.call(matrix.labels, scores))


def _has_positive(matrix: ScoreMatrix) -> Array:
    return xp.any(matrix.is_kept & xp.equal(matrix.labels, 1), 1)


def _softmax_smoothing(loss: Any) -> float | None:
    """The label smoothing of Keras's own softmax over logits, and None for any other loss."""
    config = loss.get_config() if type(loss) in _SOFTMAXES else {}
    return config["label_smoothing"] if config.get("from_logits") else None


def _over_kept_columns(loss: AnyLoss) -> Callable[[keras.losses.Loss, ScoreMatrix], Array] | None:
    if type(loss) in _PER_COLUMN:
        return _mean_of_columns
    if type(loss) is _built_in.CategoricalCrossentropy and _softmax_smoothing(loss):
        return _smoothed_entropy
    return None


def _kept_mean(terms: Array, matrix: ScoreMatrix) -> Array:
    count = xp.sum(xp.cast(matrix.is_kept, xp.dtype(terms)), 1)
    return xp.divide_or_zero(xp.sum(xp.where(matrix.is_kept, terms, 0), 1), count)


def _mean_of_columns(loss: keras.losses.Loss, matrix: ScoreMatrix) -> Array:
    scores = xp.where(matrix.is_kept, matrix.scores, 1)
    terms = loss.call(xp.reshape(matrix.labels, [-1, 1]), xp.reshape(scores, [-1, 1]))
    terms = xp.reshape(xp.cast(terms, xp.dtype(scores)), [xp.size(scores), xp.size(scores, 1)])
    return _kept_mean(terms, matrix)


def _smoothed_entropy(loss: keras.losses.Loss, matrix: ScoreMatrix) -> Array:
    smoothing, log_sum = _softmax_smoothing(loss) or 0.0, logspace.log_sum_exp(matrix.scores)
    surprise = xp.where(matrix.is_kept, xp.expand_dims(log_sum, 1) - matrix.scores, 0)
    at_positive = xp.sum(matrix.labels * surprise, 1)
    return (1 - smoothing) * at_positive + smoothing * _kept_mean(surprise, matrix)


def _checked(loss: AnyLoss, matrix: ScoreMatrix, result: Array) -> Array:
    kind = type(loss)
    if kind in _IGNORE_DROPS or _softmax_smoothing(loss) == 0 or _over_kept_columns(loss):
        return result
    result, checks = xp.asarray(result), Checks()
    is_valid = xp.all(matrix.is_kept)
    if kind not in vars(_built_in).values():
        is_valid = is_valid | ~xp.any(abs(xp.cast(result, "float64")) > _MAX_LOSS)
    checks.require(
        is_valid,
        f"`loss` ({getattr(loss, '__name__', kind.__name__)}) gives weight to every column, "
        "but this call drops some: accidental hits, `score_mask`, `exclude_ids` or "
        "`in_batch_negatives=False`. Use a loss that ignores a very low score, such as one from "
        "tfrs_logq.losses or `CategoricalCrossentropy(from_logits=True)`, or drop nothing.",
    )
    return checks.or_nan(result)
