"""Exact search and ranking metrics over the whole catalogue, and their Keras callback."""

from tfrs_logq.evaluation._callback import EvaluateRanking
from tfrs_logq.evaluation._comparison import compare
from tfrs_logq.evaluation._metrics import evaluate, per_query
from tfrs_logq.evaluation._popularity import evaluate_by_popularity, popularity_curve
from tfrs_logq.evaluation._top_k import top_k

__all__ = [
    "EvaluateRanking",
    "compare",
    "evaluate",
    "evaluate_by_popularity",
    "per_query",
    "popularity_curve",
    "top_k",
]
