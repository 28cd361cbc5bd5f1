"""A drop-in for `tfrs.tasks.Retrieval`. This is the only module that needs TFRS and Keras 2."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

from tfrs_logq import _arguments, losses
from tfrs_logq._frameworks import Array, ids, map_arrays, xp
from tfrs_logq._frequency.base import Frequency
from tfrs_logq._inputs.check_embeddings import EmbeddingArguments
from tfrs_logq._keras import base, configs, internals, other_losses, platform
from tfrs_logq._keras.platform import keras
from tfrs_logq.layers import RetrievalLoss

tfrs: Any = platform.import_tfrs()

__all__ = ["Retrieval"]

_TFRS_SETTINGS = (
    "loss",
    "loss_metrics",
    "temperature",
    "num_hard_negatives",
    "remove_accidental_hits",
)


@base.registered
class Retrieval(tfrs.tasks.Retrieval):
    """`tfrs.tasks.Retrieval` on the fused kernel. `docs/from-tfrs.md` lists what differs.

    It takes the arguments of TFRS's task, in the same order, and those of `layers.RetrievalLoss`.

    Args:
        metrics: Corpus metrics such as `FactorizedTopK`. They hold the corpus, so configs leave
            them out: set `factorized_metrics` after loading one.
        batch_metrics: These get the dense labels and scores, at their cost in time and memory.
        match_metrics_by: How corpus metrics recognise the positive when `candidate_ids` is given:
            by "id" or by "score". "auto" goes by id unless the corpus visibly has no ids.

    >>> task, zeros = Retrieval(remove_accidental_hits=True), [[0.0, 0.0]] * 3
    >>> round(float(task(zeros, zeros, candidate_ids=[4, 9, 4])), 4)
    2.4849
    """

    def __init__(
        self,
        loss: other_losses.AnyLoss | None = None,
        metrics: Any = None,
        batch_metrics: Sequence[keras.metrics.Metric] | None = None,
        loss_metrics: Sequence[keras.metrics.Metric] | None = None,
        temperature: Array | None = None,
        num_hard_negatives: int | None = None,
        remove_accidental_hits: bool = False,
        name: str | None = None,
        *,
        frequency: Frequency | None = None,
        in_batch_negatives: bool = True,
        merge_duplicates: bool | Literal["auto"] = "auto",
        cross_replica: bool = False,
        match_metrics_by: str = "auto",
        dtype: Any = None,
        trainable: bool = True,
    ) -> None:
        # TFRS's constructor cannot turn autocasting off, and sets up nothing else that we use.
        dtype = base.full_precision(dtype)
        super(tfrs.tasks.Retrieval, self).__init__(trainable, name, dtype, autocast=False)
        choices = ("auto", "id", "score")
        self._match_metrics_by = _arguments.one_of("match_metrics_by", match_metrics_by, choices)
        self._factorized_metrics = base.metric_list("metrics", metrics)
        self._batch_metrics = base.metric_list("batch_metrics", batch_metrics)
        self._make_layer = functools.partial(
            RetrievalLoss,
            frequency=frequency,
            in_batch_negatives=in_batch_negatives,
            merge_duplicates=merge_duplicates,
            cross_replica=cross_replica,
            dtype=dtype,
            trainable=trainable,
        )
        self._configure(
            loss=losses.LogQSoftmax() if loss is None else loss,
            loss_metrics=base.metric_list("loss_metrics", loss_metrics),
            temperature=temperature,
            num_hard_negatives=num_hard_negatives,
            remove_accidental_hits=remove_accidental_hits,
        )

    def _configure(self, **changes: Any) -> None:
        """Keeps these settings under TFRS's names too, for its subclasses and checkpoints."""
        settings = {name: getattr(self, f"_{name}", None) for name in _TFRS_SETTINGS}
        self._layer = self._make_layer(**{**settings, **changes})
        # The task itself lists the loss metrics, in TFRS's order, so the layer must not list them.
        internals.forget_metrics(self._layer)
        for name, value in changes.items():
            super().__setattr__(f"_{name}", value)

    @property
    def factorized_metrics(self) -> Sequence[keras.layers.Layer]:
        """The corpus metrics. Assign one, several or None."""
        return self._factorized_metrics

    @factorized_metrics.setter
    def factorized_metrics(self, value: Any) -> None:
        self._factorized_metrics = base.metric_list("factorized_metrics", value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "factorized_metrics":
            # Keras would track the value under this name too, and never let go of it.
            object.__setattr__(self, name, value)
        elif name.startswith("_") and name[1:] in _TFRS_SETTINGS:
            self._configure(**{name[1:]: value})
        else:
            super().__setattr__(name, value)

    def call(
        self,
        query_embeddings: Array,
        candidate_embeddings: Array,
        sample_weight: Array | None = None,
        candidate_sampling_probability: Array | None = None,
        candidate_ids: Array | None = None,
        compute_metrics: bool = True,
        compute_batch_metrics: bool = True,
        score_mask: Array | None = None,
        query_ids: Array | None = None,
        negative_embeddings: Array | None = None,
        negative_sampling_probability: Array | None = None,
        negative_ids: Array | None = None,
        training: bool | None = None,
        candidate_mask: Array | None = None,
        exclude_ids: Array | None = None,
    ) -> Array:
        """Returns the loss and updates the metrics. See `layers.RetrievalLoss.call`.

        Args:
            compute_metrics: Whether to update the corpus metrics, which are slow. Multi-head
                queries never do.
            compute_batch_metrics: Whether to update `batch_metrics`.
        """
        arguments = EmbeddingArguments.among(locals())
        outcome = self._layer._run(arguments, training)
        value, is_weighted = outcome.value, sample_weight is not None
        if outcome.queries.shape.rank == 2 and self._factorized_metrics:  # noqa: SIM102
            # Nested, because `compute_metrics` may be a tensor, for AutoGraph to branch on.
            if compute_metrics:
                for metric in self._factorized_metrics:
                    value = _after(self._update_corpus_metric(metric, outcome, is_weighted), value)
        if self._batch_metrics:  # noqa: SIM102
            if compute_batch_metrics:
                labels, scores, _, weights = outcome.unpadded().matrix
                weights = weights if is_weighted else None
                for metric in self._batch_metrics:
                    update = metric.update_state(labels, scores, sample_weight=weights)
                    value = _after(update, value)
        return value

    @xp.plain_python
    def _update_corpus_metric(self, metric: Any, outcome: Any, is_weighted: bool) -> object:
        """With the real rows."""
        match_by, batch, count = self._match_metrics_by, outcome.batch, xp.size(outcome.queries)
        if match_by == "id" and outcome.item_ids is None:
            raise ValueError('`match_metrics_by="id"` needs `candidate_ids`, got None.')
        by_id = not internals.corpus_lacks_ids(metric) if match_by == "auto" else match_by == "id"
        item_ids = map_arrays(lambda x: xp.first(x, count), outcome.item_ids if by_id else None)
        weights = batch.weights if is_weighted else None
        rows = outcome.queries, batch.candidates.positives(count), item_ids, weights
        if batch.is_real is not None:
            real = ids.positions(batch.is_real)
            rows = map_arrays(lambda part: xp.take(part, real), rows)
        return metric.update_state(*rows[:2], true_candidate_ids=rows[2], sample_weight=rows[3])

    def get_config(self) -> dict[str, Any]:
        return {
            **self._layer.get_config(),
            "name": self.name,
            "dtype": self.dtype,
            "trainable": self.trainable,
            "batch_metrics": [base.serialize(metric) for metric in self._batch_metrics],
            "match_metrics_by": self._match_metrics_by,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Retrieval":
        return cls(**configs.loss_arguments(config))


def _after(update: object, value: Array) -> Array:
    """A TF1 session runs only what the loss depends on."""
    return value if update is None else xp.after([update], value)
