"""Two towers under `compile` and `fit`, and the recommender that they make."""

from tfrs_logq.models._two_tower import TwoTower

__all__ = ["TwoTower"]
