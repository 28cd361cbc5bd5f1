"""Sources of negatives, each with its probabilities, and batches grouped by query or by length."""

from tfrs_logq.sampling._grouping import group_by_query
from tfrs_logq.sampling._lengths import batch_by_length
from tfrs_logq.sampling._mixed import MixedNegatives
from tfrs_logq.sampling._queue import CandidateQueue

__all__ = ["CandidateQueue", "MixedNegatives", "batch_by_length", "group_by_query"]
