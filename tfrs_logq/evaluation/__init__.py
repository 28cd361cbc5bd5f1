"""Exact search and ranking metrics over the whole catalogue, and their Keras callback."""

from typing import TYPE_CHECKING, Any

from tfrs_logq import _optional
from tfrs_logq.evaluation._comparison import compare as compare
from tfrs_logq.evaluation._evaluate import evaluate as evaluate
from tfrs_logq.evaluation._evaluate import per_query as per_query
from tfrs_logq.evaluation._popularity import evaluate_by_popularity as evaluate_by_popularity
from tfrs_logq.evaluation._popularity import popularity_curve as popularity_curve
from tfrs_logq.evaluation._top_k import top_k as top_k

if TYPE_CHECKING:
    from tfrs_logq.evaluation._callback import EvaluateRanking as EvaluateRanking

_NAMES = ["compare", "evaluate", "evaluate_by_popularity", "per_query", "popularity_curve", "top_k"]


def __getattr__(name: str) -> Any:
    """Gives the two attributes that import Keras, which `serving` and the command must avoid."""
    if name == "__all__":
        return [*_NAMES, "EvaluateRanking"] if _optional.has_keras() else _NAMES
    if name != "EvaluateRanking":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _optional.require_keras("EvaluateRanking")
    from tfrs_logq.evaluation._callback import EvaluateRanking

    return EvaluateRanking
