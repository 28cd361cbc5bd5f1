"""Sources of negatives, each with its probabilities, and batches grouped by query."""

from typing import TYPE_CHECKING

from tfrs_logq._frameworks import xp
from tfrs_logq.sampling._mixed import MixedNegatives

if TYPE_CHECKING or xp.NAME == "tensorflow":
    from tfrs_logq.sampling._grouping import group_by_query
    from tfrs_logq.sampling._queue import CandidateQueue
else:
    from tfrs_logq.sampling._absent import CandidateQueue, group_by_query

__all__ = ["CandidateQueue", "MixedNegatives", "group_by_query"]
