"""The Keras callback that evaluates after every epoch."""

from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import ArrayLike

from tfrs_logq import _arguments
from tfrs_logq._keras.platform import keras
from tfrs_logq.evaluation._inputs import (
    as_cutoffs,
    as_embeddings,
    as_labels,
    as_selection,
)
from tfrs_logq.evaluation._measures import as_metrics, by_key, means
from tfrs_logq.evaluation._neighbours import check_neighbours
from tfrs_logq.evaluation._ranking import Judgements, judge, rank


class EvaluateRanking(keras.callbacks.Callback):
    """Adds the metrics of `evaluate` to each epoch's logs, as `val_ndcg@20` and so on.

    List it before the callbacks that read them, and give those that monitor one `mode="max"`.

    Args:
        embeddings: Called without arguments after each epoch. Returns the current
            `(query_embeddings, candidate_embeddings)`.
        relevant: As in `evaluate`.
        exclude: As in `evaluate`.
        ks: As in `evaluate`.
        prefix: Put before each metric's name.
        metrics: As in `evaluate`.
        grades: As in `evaluate`.
        eligible: As in `evaluate`.
        bias: As in `evaluate`.
    """

    def __init__(
        self,
        embeddings: Callable[[], tuple[ArrayLike, ArrayLike]],
        relevant: ArrayLike,
        exclude: ArrayLike | None = None,
        ks: Iterable[int] = (20,),
        prefix: str = "val_",
        *,
        metrics: Iterable[str] | None = None,
        grades: ArrayLike | None = None,
        eligible: ArrayLike | None = None,
        bias: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        expected = "a function that returns (query_embeddings, candidate_embeddings)"
        _arguments.instance("embeddings", embeddings, Callable, expected)
        _arguments.instance("prefix", prefix, str, "a string")
        self._embeddings = embeddings
        self._labels = as_labels(relevant, exclude, grades)
        self._eligible = None if eligible is None else as_selection(eligible)
        self._bias = None if bias is None else _arguments.array("bias", bias)
        self._judged: tuple[tuple[int, int], Judgements] | None = None
        self._metrics = as_metrics(metrics)
        self._ks = as_cutoffs(ks)
        self._prefix = prefix
        self._log_names = [prefix + name for name in by_key(self._metrics, self._ks)]

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        check_neighbours(self, self._log_names)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if logs is None:
            return
        for name in self._log_names:
            if name in logs:
                raise ValueError(
                    f"`prefix` must give names that are not in the logs yet, got "
                    f"{self._prefix!r}, and another callback or metric already logs {name!r}."
                )
        embeddings = self._embeddings()
        if not isinstance(embeddings, tuple | list) or len(embeddings) != 2:
            length = f" of length {len(embeddings)}" if isinstance(embeddings, tuple | list) else ""
            raise TypeError(
                "`embeddings` must return the pair (query_embeddings, candidate_embeddings), "
                f"it returned {type(embeddings).__name__}{length}."
            )
        queries, candidates = as_embeddings(*embeddings, self._bias, self._eligible)
        sizes = len(queries), len(candidates.vectors)
        # Kept, so that the pairs are sorted and warned about once, not in every epoch.
        if self._judged is None or self._judged[0] != sizes:
            self._judged = sizes, judge(self._labels, len(queries), candidates)
        ranking = rank(queries, candidates, self._judged[1], max(self._ks))
        metrics = means(ranking, self._metrics, self._ks)
        # In place: both Keras versions hand this one dict to each callback in turn.
        logs.update({self._prefix + name: value for name, value in metrics.items()})
