"""What a framework settles before the core sees a batch. Each has these five modules."""

from typing import TYPE_CHECKING

from tfrs_logq import _backend as xp

if TYPE_CHECKING or xp.NAME == "tensorflow":
    from tfrs_logq._tensorflow import context, ids, launch, replicas, variables
else:
    from tfrs_logq._portable import context, ids, launch, replicas, variables

__all__ = ["context", "ids", "launch", "replicas", "variables"]
