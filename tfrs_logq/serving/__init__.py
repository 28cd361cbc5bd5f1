"""Serves an exported recommender in the user's own ids, with NumPy and ONNX Runtime alone."""

from tfrs_logq.serving._recommender import Recommendations, Recommender, load

__all__ = ["Recommendations", "Recommender", "load"]
