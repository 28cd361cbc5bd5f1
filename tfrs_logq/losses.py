"""Corrected sampled softmax losses. `docs/losses.md` derives them.

Below, `s_ij` is row i's score for column j, column i is its positive, `q_j` is the probability that
one draw gives column j's item, `S_i = sum_j exp(s_ij - log q_j)` over the kept negatives, `n_i` is
the number of negatives drawn, and `Z_i = S_i / n_i`.

Each loss works in three places:

- In `tasks.Retrieval` and `layers.RetrievalLoss`, on the kernel.
- On `y_true` = [B, C] labels and `y_pred` = logits, as in `tfrs.tasks.Retrieval(loss=...)`.
- Built with `frequency=`, on `y_true` = the batch's item ids and `y_pred` = its [B, B] scores, as
  in `model.compile(loss=...)`. The loss then corrects the scores and drops accidental hits.
"""

from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from tfrs_logq._core import batch, dense, formulas, ids, reduction, replicas, tracing
from tfrs_logq._core import checks as check
from tfrs_logq._keras import base
from tfrs_logq.frequency import ItemFrequency

__all__ = ["BilateralSoftmax", "LogQSoftmax", "NoPositiveSoftmax", "RefinedSoftmax"]


class _SampledSoftmax(tf.keras.losses.Loss):
    _formula: formulas.Formula
    _default_name: str

    def __init__(
        self,
        *,
        frequency: ItemFrequency | None = None,
        reduction: str | None = "sum",
        name: str | None = None,
    ) -> None:
        super().__init__(reduction=reduction or "none", name=name or self._default_name)
        if frequency is not None and not isinstance(frequency, ItemFrequency):
            raise ValueError(
                f"`frequency` must be an ItemFrequency, got {frequency!r}. A loss is not told "
                "whether it is training, so give a StreamingFrequency to `layers.RetrievalLoss` "
                "or `tasks.Retrieval`."
            )
        # Out of sight of Keras's weight files. They store a layer once, under the first owner they
        # find, and a model that owns the table must get it back without this loss.
        self._held = SimpleNamespace(frequency=frequency)

    @tracing.plain_python
    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        # Keras 3's own `__call__` casts `y_true` to float32, which merges ids above 2**24.
        losses = self.call(y_true, y_pred)
        checks = check.Checks()
        weights = batch.row_weights(checks, sample_weight, check.size(losses), losses.dtype)
        mask = getattr(y_pred, "_keras_mask", None)
        if mask is not None:
            mask = batch.row_weights(checks, mask, check.size(losses), losses.dtype)
        weights = reduction.scaled_weights(checks.or_nan(weights), self.reduction, mask)
        if not reduction.is_summed(self.reduction):
            return weights * losses
        if self.reduction != "sum" and getattr(self, "_allow_sum_over_batch_size", False):
            # Keras 2 sets this flag in `compile`, and then divides by the replicas itself.
            weights *= replicas.count()
        return tf.reduce_sum(weights * losses)

    def call(self, y_true: Any, y_pred: Any) -> tf.Tensor:
        """The [B] row losses."""
        checks = check.Checks()
        scores = check.ranked("y_pred", check.floating("y_pred", y_pred), (2,), "[B, C]")
        scores = tf.cast(scores, check.working_dtype(scores))
        read = self._read_labels if self._held.frequency is None else self._read_ids
        inputs = read(checks, y_true, scores)
        return checks.or_nan(dense.row_losses(self._formula, *checks.after((scores, *inputs))))

    def _read_labels(self, checks: check.Checks, y_true: Any, scores: tf.Tensor) -> tuple[Any, ...]:
        advice = "To pass item ids as `y_true`, build the loss with `frequency=`."
        labels = tf.convert_to_tensor(y_true)
        if labels.dtype == tf.string or labels.shape.rank not in (2, None):
            raise ValueError(
                f"`y_true` must be [B, C] labels, got {labels.dtype.name} of shape {labels.shape}. "
                + advice
            )
        labels = tf.cast(tf.ensure_shape(labels, [None, None]), scores.dtype)
        shapes = [check.size(matrix, axis) for matrix in (labels, scores) for axis in (0, 1)]
        message = "`y_true` has shape [{}, {}], but `y_pred` has shape [{}, {}]. " + advice
        checks.require((shapes[0] == shapes[2]) & (shapes[1] == shapes[3]), message, *shapes)
        checks.require(
            tf.reduce_all((labels == 0) | (labels == 1)),
            "`y_true` must hold only 0 and 1, got values from {} to {}.",
            tf.reduce_min(labels),
            tf.reduce_max(labels),
        )
        if self._formula.positive_temperature is None:
            most = tf.reduce_max(tf.reduce_sum(labels, 1))
            message = "`y_true` has a row with {} positives. Only BilateralSoftmax takes several."
            checks.require(most <= 1, message, most)
        return labels == 1, tf.zeros([shapes[3]], scores.dtype), None

    def _read_ids(self, checks: check.Checks, y_true: Any, scores: tf.Tensor) -> tuple[Any, ...]:
        rows, columns = check.size(scores, 0), check.size(scores, 1)
        message = "With `frequency=`, `y_pred` must be the batch's [B, B] scores, got [{}, {}]."
        checks.require(rows == columns, message, rows, columns)
        item_ids = checks.vector("y_true", ids.as_ids("y_true", y_true), rows, "rows in `y_pred`")
        log_q = tf.math.log(tf.cast(self._held.frequency(item_ids), scores.dtype))
        keys = ids.keys(item_ids)
        return tf.eye(rows, dtype=tf.bool), log_q, keys[:, None] == keys

    def get_config(self) -> dict[str, Any]:
        frequency = base.serialize(self._held.frequency)
        return {"name": self.name, "reduction": self.reduction, "frequency": frequency}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**{**config, "frequency": base.deserialize(config.get("frequency"))})


@base.registered
class LogQSoftmax(_SampledSoftmax):
    """`log(1 + S_i * q_i / exp(s_ii))`: the standard logQ correction (Yi et al. 2019).

    The positive is corrected like the negatives. It equals stock TFRS, in whose task it also works.

    Args:
        frequency: An `ItemFrequency`, for `model.compile`. `y_true` is then the item ids.
        reduction: Any Keras reduction. The default is the sum, as in TFRS.
        name: The loss's name.

    >>> round(float(LogQSoftmax()([[1, 0]], [[0.0, 0.0]])), 4)
    0.6931
    """

    _formula = formulas.LogQ()
    _default_name = "log_q_softmax"


@base.registered
class NoPositiveSoftmax(_SampledSoftmax):
    """`log Z_i - s_ii`: the positive was not sampled, so it stays out of the denominator.

    The value can be negative. The stock task subtracts `log q` from the positive too, which shifts
    this loss's value but not its gradients. The arguments are those of `LogQSoftmax`.

    >>> float(NoPositiveSoftmax()([[1, 0, 0]], [[2.0, 0.0, 0.0]]))
    -2.0
    """

    _formula = formulas.NoPositive()
    _default_name = "no_positive_softmax"


@base.registered
class RefinedSoftmax(_SampledSoftmax):
    """`log(1 + Z_i / exp(s_ii))`: the positive counted exactly, and the rest estimated.

    Its value estimates the full softmax's cross-entropy ("Correcting the LogQ Correction", arXiv
    2507.09331). It always drops accidental hits, so our task needs `candidate_ids`. It is not right
    in the stock task with q, which corrects the positive too: use `tasks.Retrieval`. The arguments
    are those of `LogQSoftmax`.

    >>> round(float(RefinedSoftmax()([[1, 0, 0]], [[0.0, 0.0, 0.0]])), 4)
    0.6931
    """

    _formula = formulas.Refined()
    _default_name = "refined_softmax"


@base.registered
class BilateralSoftmax(_SampledSoftmax):
    """Bilateral softmax (Wu et al. 2024, arXiv 2312.12882), with the logQ correction.

    `-t1 * log mean_k exp(s_kk / t1) + w * t2 * log((1 / n_i) * sum_j exp(s_ij / t2 - log q_j))`,
    where k runs over the positives of row i's query: the rows with its `query_ids` value, or the
    ones in a multi-hot `y_true`. **With one positive per query, `t1` has no effect**; see
    `sampling.group_by_query`. It is in general not right in the stock task with q, which subtracts
    `log q` before these temperatures apply: use `tasks.Retrieval`.

    Args:
        positive_temperature: `t1`. A small one discounts positives that score low.
        negative_temperature: `t2`. A small one concentrates on the negatives that score high.
        negative_weight: `w`. Other than 1, it needs bounded scores, such as cosines. Stay near 1
            (the paper uses 1.06 to 1.10): at 1.3, training has collapsed on MovieLens.
        **kwargs: The arguments of `LogQSoftmax`.

    >>> float(BilateralSoftmax(negative_weight=2.0)([[1, 1, 0]], [[3.0, 3.0, 1.0]]))
    -1.0
    """

    _default_name = "bilateral_softmax"

    def __init__(
        self,
        positive_temperature: float = 1.0,
        negative_temperature: float = 1.0,
        negative_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        given = {
            "positive_temperature": positive_temperature,
            "negative_temperature": negative_temperature,
            "negative_weight": negative_weight,
        }
        self._settings = {name: check.positive_number(name, value) for name, value in given.items()}
        self._formula = formulas.Bilateral(*self._settings.values())

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._settings}
