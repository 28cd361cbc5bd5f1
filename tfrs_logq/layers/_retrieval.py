"""The layer that computes a loss from query and candidate embeddings."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from tfrs_logq import _arguments
from tfrs_logq._checks import Checks, WarnOnce
from tfrs_logq._core.batch import Batch, Options
from tfrs_logq._frameworks import Array, variables, xp
from tfrs_logq._frequency.base import Frequency, TrainingMode, in_batch_estimator
from tfrs_logq._inputs import mistakes, run
from tfrs_logq._inputs.check_embeddings import EmbeddingArguments, check_embeddings
from tfrs_logq._inputs.correct import correct
from tfrs_logq._keras import base, other_losses
from tfrs_logq._keras.platform import keras
from tfrs_logq.layers._loss_layer import LossLayer


class Outcome(NamedTuple):
    value: Array
    batch: Batch
    queries: Array  # before the temperature
    item_ids: Array | None
    unpadded: Callable[[], other_losses.Unpadded]


@base.registered
class RetrievalLoss(LossLayer):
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
        merge_duplicates: Scores repeated candidates once, for the same result in less time. False
            turns that off, and True also requires `candidate_ids`.
        cross_replica: Under `tf.distribute` or DDP, scores against the candidates of all replicas.

    >>> layer, zeros = RetrievalLoss(remove_accidental_hits=True), [[0.0, 0.0]] * 3
    >>> round(float(layer(zeros, zeros, candidate_ids=[4, 9, 4])), 4)
    2.4849
    """

    def __init__(
        self,
        loss: other_losses.AnyLoss | None = None,
        *,
        loss_metrics: Sequence[keras.metrics.Metric] | None = None,
        temperature: Array | None = None,
        num_hard_negatives: int | None = None,
        remove_accidental_hits: bool = False,
        frequency: Frequency | None = None,
        in_batch_negatives: bool = True,
        merge_duplicates: bool | Literal["auto"] = "auto",
        cross_replica: bool = False,
        **kwargs: Any,
    ) -> None:
        options = Options(
            drop_hits=_arguments.flag("remove_accidental_hits", remove_accidental_hits),
            num_hardest=_arguments.limit("num_hard_negatives", num_hard_negatives),
            in_batch_negatives=_arguments.flag("in_batch_negatives", in_batch_negatives),
            merge_duplicates=_arguments.flag_or_auto("merge_duplicates", merge_duplicates),
            cross_replica=_arguments.flag("cross_replica", cross_replica),
        )
        super().__init__(loss, loss_metrics, temperature, frequency, options, **kwargs)
        if frequency is not None and not options.in_batch_negatives:
            raise ValueError(
                "`frequency` gives the probabilities of in-batch negatives, but "
                "`in_batch_negatives` is False. Pass the sampler's q as "
                "`candidate_sampling_probability`."
            )
        self._once = WarnOnce()
        variables.list_weights(self, [])

    @xp.plain_python
    def call(
        self,
        query_embeddings: Array,
        candidate_embeddings: Array,
        sample_weight: Array | None = None,
        candidate_sampling_probability: Array | None = None,
        candidate_ids: Array | None = None,
        score_mask: Array | None = None,
        query_ids: Array | None = None,
        negative_embeddings: Array | None = None,
        negative_sampling_probability: Array | None = None,
        negative_ids: Array | None = None,
        training: bool | None = None,
        candidate_mask: Array | None = None,
        exclude_ids: Array | None = None,
    ) -> Array:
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
        arguments = EmbeddingArguments.among(locals())
        return self._run(arguments, training).value

    @xp.plain_python
    def _run(self, arguments: EmbeddingArguments, training: bool | None) -> Outcome:
        """`call` for the task, whose metrics need more than the loss."""
        checks, options, has_table = Checks(), self._options, self._frequency is not None
        mistakes.require_samplers_mode(arguments, options)
        checked = check_embeddings(checks, arguments, options, self._temperature, has_table)
        batch, queries, item_ids = checked
        mistakes.warn_of_flattened_sequences(self._once, batch)
        if not options.cross_replica:
            mistakes.require_a_positive(checks, self._once, batch)
        mode = TrainingMode(training, base.is_training(self, training, queries))
        estimate = in_batch_estimator(self._frequency, "candidate_ids", mode)
        batch = correct(checks, batch, item_ids, estimate)
        pool = run.pool_of(batch, options.cross_replica)
        is_weighted = arguments.sample_weight is not None or checks.verdict is not None
        dense = functools.partial(other_losses.unpadded, batch, pool, options)
        return Outcome(self._evaluate(batch, pool, is_weighted), batch, queries, item_ids, dense)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_hard_negatives": self._options.num_hardest,
            "remove_accidental_hits": self._options.drop_hits,
            "in_batch_negatives": self._options.in_batch_negatives,
            "merge_duplicates": self._options.merge_duplicates,
        }
