"""The retrieval loss as a plain layer, for Keras 3 and Keras 2."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrs_logq import losses, metrics
from tfrs_logq._core import batch as batches
from tfrs_logq._core import checks as check
from tfrs_logq._core import dense, ids, reduction, tracing
from tfrs_logq._core import pool as pools
from tfrs_logq._core.objective import Objective, Options
from tfrs_logq._keras import base
from tfrs_logq._keras import temperature as temperatures
from tfrs_logq.frequency._base import Frequency, checked_frequency

__all__ = ["RetrievalLoss"]


class _Step(NamedTuple):
    """One call's checked inputs."""

    batch: batches.Batch
    pool: pools.Pool
    is_weighted: bool


@base.registered
class RetrievalLoss(base.Layer):
    """Computes a retrieval loss from query and candidate embeddings.

    With a loss from `tfrs_logq.losses` it never holds the matrix of all scores. Return its result
    from `compute_loss`, or pass it to `add_loss`.

    Args:
        loss: The default is `LogQSoftmax()`. Any other Keras loss gets the dense labels and scores,
            as in TFRS.
        loss_metrics: `MeanLoss` and `RobustnessRadius` see each row. Other metrics see the loss.
        temperature: Divides the scores. A positive number or a variable, which may be trainable.
        num_hard_negatives: If positive, each row keeps only this many shared negatives, those with
            the highest corrected scores.
        remove_accidental_hits: Drops negatives that have the id of the row's positive.
        frequency: Looks q up from `candidate_ids`.
        in_batch_negatives: If false, the other rows' positives are not negatives.
        merge_duplicates: Scores each distinct id once. The result is the same, sooner.
        cross_replica: Under `tf.distribute`, scores against the candidates of all replicas.

    >>> layer = RetrievalLoss(remove_accidental_hits=True)
    >>> round(float(layer(tf.zeros([3, 8]), tf.zeros([3, 8]), candidate_ids=[4, 9, 4])), 4)
    2.4849
    """

    def __init__(
        self,
        loss: Callable[..., tf.Tensor] | None = None,
        *,
        loss_metrics: Sequence[tf.keras.metrics.Metric] | None = None,
        temperature: Any = None,
        num_hard_negatives: int | None = None,
        remove_accidental_hits: bool = False,
        frequency: Frequency | None = None,
        in_batch_negatives: bool = True,
        merge_duplicates: bool = False,
        cross_replica: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._loss = losses.LogQSoftmax() if loss is None else loss
        self._loss_metrics = base.metric_list("loss_metrics", loss_metrics)
        self._temperature = temperatures.checked(temperature)
        self._frequency = None if frequency is None else checked_frequency(frequency)
        is_ours = isinstance(self._loss, losses._SampledSoftmax)
        self._formula = self._loss._formula if is_ours else None  # type: ignore[union-attr]
        if num_hard_negatives is not None:
            num_hard_negatives = max(
                check.integer("num_hard_negatives", num_hard_negatives, None), 0
            )
        needs_hits_dropped = self._formula is not None and self._formula.always_drops_hits
        self._options = Options(
            drop_hits=check.flag("remove_accidental_hits", remove_accidental_hits)
            or needs_hits_dropped,
            num_hardest=num_hard_negatives or None,
            in_batch_negatives=check.flag("in_batch_negatives", in_batch_negatives),
            merge_duplicates=check.flag("merge_duplicates", merge_duplicates),
            cross_replica=check.flag("cross_replica", cross_replica),
        )
        self._check_combination()

    def _check_combination(self) -> None:
        if not callable(self._loss) or isinstance(self._loss, type):
            raise ValueError(f"`loss` must be a Keras loss instance, got {self._loss!r}.")
        if (
            isinstance(self._loss, losses._SampledSoftmax)
            and self._loss._held.frequency is not None
        ):
            raise ValueError(
                "`loss` was built with `frequency=`, which is the form for `model.compile`. Here, "
                "pass `frequency=` to the task or layer."
            )
        kind, ours = type(self._loss), losses._SampledSoftmax
        if issubclass(kind, ours) and (kind.call, kind.__call__) != (ours.call, ours.__call__):
            raise ValueError(
                f"`loss` is a {kind.__name__}, which overrides `call` or `__call__`, but the "
                "kernel runs neither. Change the returned loss, or subclass `keras.losses.Loss`."
            )
        if self._frequency is not None and not self._options.in_batch_negatives:
            raise ValueError(
                "`frequency` gives the probabilities of in-batch negatives, but "
                "`in_batch_negatives` is False. Pass the sampler's q as "
                "`candidate_sampling_probability`."
            )
        for metric in self._loss_metrics:
            if isinstance(metric, metrics.RobustnessRadius) and self._formula is None:
                raise ValueError(
                    f"RobustnessRadius needs a `loss` from tfrs_logq.losses, got {self._loss!r}."
                )
            is_keras_loss = isinstance(self._loss, tf.keras.losses.Loss)
            if isinstance(metric, metrics.MeanLoss) and not is_keras_loss:
                raise ValueError(f"MeanLoss needs `loss` to be a Keras Loss, got {self._loss!r}.")

    def call(
        self,
        query_embeddings: Any,
        candidate_embeddings: Any,
        sample_weight: Any = None,
        candidate_sampling_probability: Any = None,
        candidate_ids: Any = None,
        score_mask: Any = None,
        query_ids: Any = None,
        negative_embeddings: Any = None,
        negative_sampling_probability: Any = None,
        negative_ids: Any = None,
        training: bool | None = None,
    ) -> tf.Tensor:
        """Returns the loss, and updates `loss_metrics`.

        Args:
            query_embeddings: [B, D], or [B, H, D] to score by the best of H heads.
            candidate_embeddings: [C, D]. Row i is query i's positive, and rows from B on are
                negatives for all.
            sample_weight: [B].
            candidate_sampling_probability: [C]: q, the probability that one draw gives the item.
            candidate_ids: [C] integers or strings.
            score_mask: [B, C] booleans; false drops a score.
            query_ids: [B] integers or strings. `BilateralSoftmax` pools the positives of equal
                ids; the other losses ignore them.
            negative_embeddings: [B, K, D]: negatives for one query each.
            negative_sampling_probability: Their q, [B, K] or a scalar. The default is 1.
            negative_ids: Their [B, K] ids, for dropping accidental hits.
            training: Needed with a `StreamingFrequency`.
        """
        step = self._read(
            query_embeddings,
            candidate_embeddings,
            sample_weight,
            candidate_sampling_probability,
            candidate_ids,
            score_mask,
            query_ids,
            (negative_embeddings, negative_sampling_probability, negative_ids),
            training,
        )
        return self._evaluate(step)

    @tracing.plain_python
    def _read(
        self,
        queries: Any,
        candidates: Any,
        sample_weight: Any,
        q: Any,
        candidate_ids: Any,
        score_mask: Any,
        query_ids: Any,
        negatives: tuple[Any, Any, Any],
        training: bool | None,
    ) -> _Step:
        needs_ids = self._check_arguments(q, candidate_ids) or negatives[2] is not None
        checks = check.Checks()
        batch = batches.read(
            checks,
            queries,
            candidates,
            temperature=self._temperature,
            sample_weight=sample_weight,
            candidate_sampling_probability=q,
            candidate_ids=candidate_ids,
            needs_ids=needs_ids,
            query_ids=query_ids,
            score_mask=score_mask,
        )
        batch = batches.with_negatives(checks, batch, *negatives, candidate_ids)
        num_queries, num_candidates = check.size(batch.queries), check.size(batch.candidates)
        if self._frequency is not None:
            checks.require(
                num_candidates == num_queries,
                "`candidate_embeddings` has {} rows for {} queries, but `frequency` holds only for "
                "the batch's own items: extra candidates were not drawn by popularity. Leave "
                "`frequency` out, and pass the q from `MixedNegatives` or `CandidateQueue`.",
                num_candidates,
                num_queries,
            )
        if not self._options.in_batch_negatives and batch.negatives is None:
            checks.require(
                (num_candidates > num_queries) | (num_queries == 0),
                "With `in_batch_negatives=False` there must be extra candidates or "
                "`negative_embeddings`, got {} candidates for {} queries.",
                num_candidates,
                num_queries,
            )
        cross_replica = self._options.cross_replica
        if batch.mask is not None:
            batch = batch._replace(mask=pools.checked_mask(checks, batch, cross_replica))
        if self._frequency is not None:
            # Last, so that a call that fails leaves a StreamingFrequency as it was.
            self._frequency._check_restored_format()
            item_ids = ids.as_ids("candidate_ids", candidate_ids)
            item_ids = checks.after(tf.reshape(item_ids, [num_candidates]))
            q = self._frequency._estimate(checks, "candidate_ids", item_ids, training)
            batch = batch._replace(log_q=tf.math.log(tf.cast(q, batch.log_q.dtype)))
        batch = checks.after(batch)._replace(weights=checks.or_nan(batch.weights))
        pool = pools.of_all_replicas(batch) if cross_replica else pools.local(batch)
        return _Step(batch, pool, is_weighted=sample_weight is not None or checks.may_give_nan)

    def _check_arguments(self, q: Any, candidate_ids: Any) -> bool:
        """Returns whether the settings need `candidate_ids`."""
        if self._frequency is not None and q is not None:
            raise ValueError(
                "`candidate_sampling_probability` was given, but `frequency` already supplies it. "
                "Use one of the two."
            )
        needs = {
            "`frequency`": self._frequency is not None,
            "Removing accidental hits, as RefinedSoftmax always does,": self._options.drop_hits,
            "`merge_duplicates`": self._options.merge_duplicates,
        }
        for what, is_on in needs.items():
            if is_on and candidate_ids is None:
                raise ValueError(f"{what} needs `candidate_ids`, got None.")
        return any(needs.values())

    def _labels_and_scores(self, step: _Step) -> tuple[tf.Tensor, tf.Tensor]:
        return dense.labels_and_scores(step.batch, step.pool, self._options)

    def _evaluate(self, step: _Step) -> tf.Tensor:
        loss: Any = self._loss
        weights = step.batch.weights
        if self._formula is None:
            labels, scores = self._labels_and_scores(step)
            sample_weight = weights if step.is_weighted else None
            value = loss(y_true=labels, y_pred=scores, sample_weight=sample_weight)
        else:
            objective = Objective(self._formula, step.batch, step.pool, self._options)
            value, rows = objective.losses(
                reduction.scaled_weights(weights, loss.reduction),
                summed=reduction.is_summed(loss.reduction),
            )
        for metric in self._loss_metrics:
            if isinstance(metric, metrics._RowMean):
                metric._claim_name()
            if isinstance(metric, metrics.RobustnessRadius):
                radii, counts = objective.radii()
                metric.update_state(radii, weights * tf.cast(counts, weights.dtype))
            elif isinstance(metric, metrics.MeanLoss):
                metric.update_state(rows if self._formula else loss.call(labels, scores), weights)
            else:
                metric.update_state(value)
        return value

    def _settings(self) -> dict[str, Any]:
        return {
            "loss": base.serialize(self._loss),
            "loss_metrics": [base.serialize(metric) for metric in self._loss_metrics],
            "temperature": temperatures.to_config(self._temperature),
            "num_hard_negatives": self._options.num_hardest,
            "remove_accidental_hits": self._options.drop_hits,
            "frequency": base.serialize(self._frequency),
            "in_batch_negatives": self._options.in_batch_negatives,
            "merge_duplicates": self._options.merge_duplicates,
            "cross_replica": self._options.cross_replica,
        }

    @staticmethod
    def _arguments(config: dict[str, Any]) -> dict[str, Any]:
        return {
            **config,
            "loss": base.deserialize(config.get("loss")),
            "loss_metrics": [base.deserialize(metric) for metric in config.get("loss_metrics", ())],
            "temperature": temperatures.from_config(config.get("temperature")),
            "frequency": base.deserialize(config.get("frequency")),
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._settings()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "RetrievalLoss":
        return cls(**cls._arguments(config))
