"""Interaction logs for training: MovieLens by name, or a file or DataFrame of your own."""

from tfrs_logq.datasets._baskets import Baskets, baskets
from tfrs_logq.datasets._concat import concat
from tfrs_logq.datasets._features import with_features
from tfrs_logq.datasets._interactions import Interactions
from tfrs_logq.datasets._load import load
from tfrs_logq.datasets._sequences import histories, sequences
from tfrs_logq.datasets._split import split

__all__ = [
    "Baskets",
    "Interactions",
    "baskets",
    "concat",
    "histories",
    "load",
    "sequences",
    "split",
    "with_features",
]
