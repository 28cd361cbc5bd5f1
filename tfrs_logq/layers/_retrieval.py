"""Embeddings in, loss out."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from tfrs_logq._core import checks as check
from tfrs_logq._core import dense, foreign, suspects, tracing
from tfrs_logq._core import pool as pools
from tfrs_logq._core.batch import Options
from tfrs_logq._core.checks import TensorLike
from tfrs_logq._core.inputs import embeddings
from tfrs_logq._core.notices import Notices
from tfrs_logq._keras import base
from tfrs_logq.frequency._base import Frequency
from tfrs_logq.layers._head import Head


class Outcome(NamedTuple):
    value: tf.Tensor
    reading: embeddings.Reading
    matrix: Callable[[], dense.Matrix]


@base.registered
class RetrievalLoss(Head):
    """Computes a retrieval loss from query and candidate embeddings.

    With a `losses.RowLoss` it never holds the matrix of all scores. Return its result from
    `compute_loss`, or pass it to `add_loss`.

    Args:
        loss: The default is `LogQSoftmax()`. A Keras loss that is no `RowLoss` gets the dense
            labels and scores, as in TFRS.
        loss_metrics: `MeanLoss` and `RobustnessRadius` see each row. Other metrics see the loss.
        temperature: Divides the scores. A positive number or a variable, which may be trainable.
        num_hard_negatives: If positive, each row keeps only this many shared negatives, those with
            the highest corrected scores.
        remove_accidental_hits: Drops negatives that have the id of the row's positive.
        frequency: Looks q up from `candidate_ids`.
        in_batch_negatives: If false, the other rows' positives are not negatives.
        merge_duplicates: Repeated candidates are scored once: the same result, sooner. False turns
            that off, and True also insists on `candidate_ids`.
        cross_replica: Under `tf.distribute`, scores against the candidates of all replicas.

    >>> layer = RetrievalLoss(remove_accidental_hits=True)
    >>> round(float(layer(tf.zeros([3, 8]), tf.zeros([3, 8]), candidate_ids=[4, 9, 4])), 4)
    2.4849
    """

    def __init__(
        self,
        loss: foreign.AnyLoss | None = None,
        *,
        loss_metrics: Sequence[tf.keras.metrics.Metric] | None = None,
        temperature: TensorLike | None = None,
        num_hard_negatives: int | None = None,
        remove_accidental_hits: bool = False,
        frequency: Frequency | None = None,
        in_batch_negatives: bool = True,
        merge_duplicates: bool | Literal["auto"] = "auto",
        cross_replica: bool = False,
        **kwargs: Any,
    ) -> None:
        options = Options(
            drop_hits=check.flag("remove_accidental_hits", remove_accidental_hits),
            num_hardest=check.limit("num_hard_negatives", num_hard_negatives),
            in_batch_negatives=check.flag("in_batch_negatives", in_batch_negatives),
            merge_duplicates=check.flag_or_auto("merge_duplicates", merge_duplicates),
            cross_replica=check.flag("cross_replica", cross_replica),
        )
        super().__init__(
            loss,
            loss_metrics=loss_metrics,
            temperature=temperature,
            frequency=frequency,
            options=options,
            **kwargs,
        )
        if frequency is not None and not options.in_batch_negatives:
            raise ValueError(
                "`frequency` gives the probabilities of in-batch negatives, but "
                "`in_batch_negatives` is False. Pass the sampler's q as "
                "`candidate_sampling_probability`."
            )
        self._notices = Notices()

    @tracing.plain_python
    def call(
        self,
        query_embeddings: TensorLike,
        candidate_embeddings: TensorLike,
        sample_weight: TensorLike | None = None,
        candidate_sampling_probability: TensorLike | None = None,
        candidate_ids: TensorLike | None = None,
        score_mask: TensorLike | None = None,
        query_ids: TensorLike | None = None,
        negative_embeddings: TensorLike | None = None,
        negative_sampling_probability: TensorLike | None = None,
        negative_ids: TensorLike | None = None,
        training: bool | None = None,
        candidate_mask: TensorLike | None = None,
        exclude_ids: TensorLike | None = None,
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
            negative_ids: Their [B, K] ids, for accidental hits and `exclude_ids`.
            training: Needed with a `StreamingFrequency`.
            candidate_mask: [C] booleans; false marks padding. The result is as if those columns,
                and their rows, were cut out.
            exclude_ids: [B, L], dense or ragged: items that are never the row's negatives, such as
                its user's history. An id that is no candidate does nothing.
        """
        arguments = embeddings.Arguments(
            query_embeddings=query_embeddings,
            candidate_embeddings=candidate_embeddings,
            sample_weight=sample_weight,
            candidate_sampling_probability=candidate_sampling_probability,
            candidate_ids=candidate_ids,
            score_mask=score_mask,
            query_ids=query_ids,
            negative_embeddings=negative_embeddings,
            negative_sampling_probability=negative_sampling_probability,
            negative_ids=negative_ids,
            training=training,
            candidate_mask=candidate_mask,
            exclude_ids=exclude_ids,
        )
        return self.run_step(arguments).value

    @tracing.plain_python
    def run_step(self, arguments: embeddings.Arguments) -> Outcome:
        """`call` for the task, whose metrics need more than the loss."""
        options = self._options
        reading = embeddings.read(arguments, options, self._temperature, self._frequency)
        batch, pool = reading.batch, pools.gathered(reading.batch, options.cross_replica)
        suspects.warn(self._notices, arguments, batch, pool, options)
        return Outcome(
            self._evaluate(batch, pool), reading, lambda: dense.matrix(batch, pool, options)
        )

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_hard_negatives": self._options.num_hardest,
            "remove_accidental_hits": self._options.drop_hits,
            "in_batch_negatives": self._options.in_batch_negatives,
            "merge_duplicates": self._options.merge_duplicates,
        }
