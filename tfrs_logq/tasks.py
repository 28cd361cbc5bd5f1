"""A drop-in for `tfrs.tasks.Retrieval`. This is the only module that needs TFRS and Keras 2."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrs_logq import losses
from tfrs_logq._core import checks
from tfrs_logq._keras import base
from tfrs_logq.frequency._base import Frequency
from tfrs_logq.layers import RetrievalLoss

if base.IS_KERAS_3:
    raise ImportError(
        "tfrs_logq.tasks needs TensorFlow Recommenders, which needs Keras 2, but `tf.keras` is "
        'Keras 3. Put `os.environ["TF_USE_LEGACY_KERAS"] = "1"` before the first import of '
        "TensorFlow, or use `tfrs_logq.layers.RetrievalLoss`, which works under both."
    )

import tensorflow_recommenders as tfrs

__all__ = ["Retrieval"]

_STOCK_SETTINGS = (
    "loss",
    "loss_metrics",
    "temperature",
    "num_hard_negatives",
    "remove_accidental_hits",
)


@base.registered
class Retrieval(tfrs.tasks.Retrieval):
    """`tfrs.tasks.Retrieval` on the fused kernel. `docs/migration.md` lists what differs.

    It takes stock's arguments, in stock's order, and those of `layers.RetrievalLoss`.

    Args:
        metrics: Corpus metrics such as `FactorizedTopK`. They hold the corpus, so configs leave
            them out: set `factorized_metrics` after loading one.
        batch_metrics: These get the dense labels and scores, at their cost in time and memory.
        match_metrics_by: How corpus metrics recognise the positive when `candidate_ids` is given:
            by "id" or by "score". "auto" goes by id unless the corpus visibly has no ids.

    >>> task = Retrieval(remove_accidental_hits=True)
    >>> round(float(task(tf.zeros([3, 8]), tf.zeros([3, 8]), candidate_ids=[4, 9, 4])), 4)
    2.4849
    """

    def __init__(
        self,
        loss: Callable[..., tf.Tensor] | None = None,
        metrics: Any = None,
        batch_metrics: Sequence[tf.keras.metrics.Metric] | None = None,
        loss_metrics: Sequence[tf.keras.metrics.Metric] | None = None,
        temperature: Any = None,
        num_hard_negatives: int | None = None,
        remove_accidental_hits: bool = False,
        name: str | None = None,
        *,
        frequency: Frequency | None = None,
        in_batch_negatives: bool = True,
        merge_duplicates: bool = False,
        cross_replica: bool = False,
        match_metrics_by: str = "auto",
        dtype: Any = None,
        trainable: bool = True,
    ) -> None:
        # Stock's constructor cannot turn autocasting off, and sets up nothing else that we use.
        dtype = base.full_precision(dtype)
        tf.keras.layers.Layer.__init__(self, trainable, name, dtype, autocast=False)
        choices = ("auto", "id", "score")
        self._match_metrics_by = checks.one_of("match_metrics_by", match_metrics_by, choices)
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
        """Keeps these settings under stock's names too, for its subclasses and checkpoints."""
        settings = {name: getattr(self, f"_{name}", None) for name in _STOCK_SETTINGS}
        self._layer = self._make_layer(**{**settings, **changes})
        # The task lists the loss metrics, in stock's order, and Keras must not find them twice.
        self._layer._metrics.clear()
        for name, value in changes.items():
            super().__setattr__(f"_{name}", value)

    @property
    def factorized_metrics(self) -> Sequence[tfrs.metrics.Factorized]:
        """The corpus metrics. Assign one, several or None."""
        return self._factorized_metrics

    @factorized_metrics.setter
    def factorized_metrics(self, value: Any) -> None:
        self._factorized_metrics = base.metric_list("factorized_metrics", value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "factorized_metrics":
            # Keras would track the value under this name too, and never let go of it.
            object.__setattr__(self, name, value)
        elif name.startswith("_") and name[1:] in _STOCK_SETTINGS:
            self._configure(**{name[1:]: value})
        else:
            super().__setattr__(name, value)

    def call(
        self,
        query_embeddings: Any,
        candidate_embeddings: Any,
        sample_weight: Any = None,
        candidate_sampling_probability: Any = None,
        candidate_ids: Any = None,
        compute_metrics: bool = True,
        compute_batch_metrics: bool = True,
        score_mask: Any = None,
        query_ids: Any = None,
        negative_embeddings: Any = None,
        negative_sampling_probability: Any = None,
        negative_ids: Any = None,
        training: bool | None = None,
    ) -> tf.Tensor:
        """Returns the loss and updates the metrics. See `layers.RetrievalLoss.call`.

        Args:
            compute_metrics: Whether to update the corpus metrics, which are slow. Multi-head
                queries never do.
            compute_batch_metrics: Whether to update `batch_metrics`.
        """
        step = self._layer._read(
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
        loss = self._layer._evaluate(step)
        weights = None if sample_weight is None else step.batch.weights
        if step.batch.queries.shape.rank == 2 and self._factorized_metrics:  # noqa: SIM102
            # Nested, because `compute_metrics` may be a tensor, for AutoGraph to branch on.
            if compute_metrics:
                self._update_corpus_metrics(query_embeddings, step.batch, candidate_ids, weights)
        if self._batch_metrics:  # noqa: SIM102
            if compute_batch_metrics:
                labels, scores = self._layer._labels_and_scores(step)
                for metric in self._batch_metrics:
                    metric.update_state(labels, scores, sample_weight=weights)
        return loss

    def _update_corpus_metrics(self, queries: Any, batch: Any, ids: Any, weights: Any) -> None:
        num_queries = tf.shape(batch.queries)[0]
        queries = tf.cast(tf.convert_to_tensor(queries), batch.queries.dtype)
        for metric in self._factorized_metrics:
            mode = self._match_metrics_by
            if mode == "id" and ids is None:
                raise ValueError('`match_metrics_by="id"` needs `candidate_ids`, got None.')
            by_id = ids is not None and (mode == "id" or (mode == "auto" and _may_have_ids(metric)))
            metric.update_state(
                queries,
                batch.candidates[:num_queries],
                true_candidate_ids=tf.reshape(ids, [-1])[:num_queries] if by_id else None,
                sample_weight=weights,
            )

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "dtype": self.dtype,
            "trainable": self.trainable,
            "batch_metrics": [base.serialize(metric) for metric in self._batch_metrics],
            "match_metrics_by": self._match_metrics_by,
            **self._layer._settings(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Retrieval":
        batch_metrics = [base.deserialize(metric) for metric in config.get("batch_metrics", ())]
        return cls(**{**RetrievalLoss._arguments(config), "batch_metrics": batch_metrics})


def _may_have_ids(metric: tfrs.metrics.Factorized) -> bool:
    """False where TFRS numbered the corpus itself, so that its ids are only row numbers."""
    index = getattr(metric, "_candidates", None)
    if isinstance(index, tfrs.layers.factorized_top_k.Streaming):
        return index._candidates is None or isinstance(index._candidates.element_spec, tuple)
    ids = getattr(index, "_identifiers", None)
    if isinstance(index, tfrs.layers.factorized_top_k.BruteForce) and ids is not None:
        with tf.init_scope():
            return ids.dtype != tf.int32 or ids.numpy().tolist() != list(range(ids.shape[0]))
    return True
