"""Two towers under `compile` and `fit`, the recommender that they make, and the warm start."""

from tfrs_logq.models._two_tower import TwoTower
from tfrs_logq.models._warm_start import warm_start

__all__ = ["TwoTower", "warm_start"]
