"""Exact search and ranking metrics over the whole catalogue, and their Keras callback."""

from typing import TYPE_CHECKING

from tfrs_logq import _optional
from tfrs_logq.evaluation._comparison import compare
from tfrs_logq.evaluation._evaluate import evaluate, per_query
from tfrs_logq.evaluation._popularity import evaluate_by_popularity, popularity_curve
from tfrs_logq.evaluation._top_k import top_k

if TYPE_CHECKING:
    from tfrs_logq.evaluation._callback import EvaluateRanking as EvaluateRanking

__all__ = [
    "compare",
    "evaluate",
    "evaluate_by_popularity",
    "per_query",
    "popularity_curve",
    "top_k",
]
if _optional.imports_keras_at_once():
    __all__ += ["EvaluateRanking"]


def __getattr__(name: str) -> type:
    if name != "EvaluateRanking":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _optional.require_keras("EvaluateRanking")
    from tfrs_logq.evaluation._callback import EvaluateRanking

    return EvaluateRanking
