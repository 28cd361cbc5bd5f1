"""Layers that turn item ids into the probability that one draw gives each."""

from tfrs_logq.frequency._exact import ItemFrequency
from tfrs_logq.frequency._streaming import StreamingFrequency

__all__ = ["ItemFrequency", "StreamingFrequency"]
