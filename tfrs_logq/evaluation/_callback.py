"""The Keras callback that evaluates after every epoch."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import ArrayLike

from tfrs_logq import _arguments, _callers
from tfrs_logq._keras.platform import keras
from tfrs_logq.evaluation._inputs import as_cutoffs, as_embeddings, as_labels, as_selection
from tfrs_logq.evaluation._metrics import as_metrics, by_key, means
from tfrs_logq.evaluation._ranking import Judgements, judge, rank

_LOGGERS = ("TensorBoard", "CSVLogger", "History", "ProgbarLogger")


class EvaluateRanking(keras.callbacks.Callback):
    """Adds the metrics of `evaluate` to each epoch's logs, as `val_ndcg@20` and so on.

    List it before the callbacks that read these metrics, and give `mode="max"` to any callback that
    monitors one. The arguments that are not described here are those of `evaluate`.

    Args:
        embeddings: A function without arguments, which is called after each epoch and returns the
            current `(query_embeddings, candidate_embeddings)`.
        prefix: The text that is put before each metric's name.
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
        """Catches the lists of callbacks in which Keras would ignore or misread the metrics."""
        runs_earlier, loggers = True, tuple(getattr(keras.callbacks, name) for name in _LOGGERS)
        for callback in _callers.callbacks_starting_with(self):
            runs_earlier = runs_earlier and callback is not self
            name = type(callback).__name__
            reorder = f"List {type(self).__name__} before {name} in `callbacks`"
            if runs_earlier and isinstance(callback, loggers):
                warnings.warn(f"{reorder}, or {name} will miss the ranking metrics.", stacklevel=2)
            monitor = getattr(callback, "monitor", None)
            if monitor not in self._log_names or not getattr(callback, "save_best_only", True):
                continue
            if runs_earlier:
                raise ValueError(f"{reorder}: {name} monitors {monitor!r} before it is logged.")
            if not _maximises(callback):
                raise ValueError(
                    f"{name} monitors {monitor!r}, where higher is better, so it needs "
                    '`mode="max"`. It has "min", or "auto", which does not know this metric.'
                )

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


def _maximises(callback: Any) -> bool:
    # Keras 2 keeps only the comparison; Keras 3 keeps the mode, and picks the comparison later.
    is_better = getattr(callback, "monitor_op", None)
    if is_better is None:
        return getattr(callback, "mode", "max") == "max"
    return bool(is_better(float("inf"), 0.0))
