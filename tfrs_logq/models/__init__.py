"""Two towers under `compile` and `fit`, their recommender, a ready encoder and the warm start."""

from tfrs_logq.models._sequence_encoder import SequenceEncoder
from tfrs_logq.models._two_tower import TwoTower
from tfrs_logq.models._warm_start import warm_start

__all__ = ["SequenceEncoder", "TwoTower", "warm_start"]
