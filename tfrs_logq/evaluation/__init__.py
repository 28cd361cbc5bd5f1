"""Exact ranking metrics over the whole catalogue, and their Keras callback."""

from tfrs_logq.evaluation._callback import EvaluateRanking
from tfrs_logq.evaluation._metrics import evaluate
from tfrs_logq.evaluation._popularity import evaluate_by_popularity

__all__ = ["EvaluateRanking", "evaluate", "evaluate_by_popularity"]
