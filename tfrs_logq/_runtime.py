"""What a framework settles before the core sees a batch. Each has these five modules."""

from typing import TYPE_CHECKING

from tfrs_logq import _backend as xp

if TYPE_CHECKING or xp.NAME == "tensorflow":
    from tfrs_logq._tensorflow import context, ids, launch, replicas, variables
elif xp.NAME == "jax":
    from tfrs_logq._portable import context, ids, variables
    from tfrs_logq._portable.jax import launch, replicas
else:
    from tfrs_logq._portable import context, ids, variables
    from tfrs_logq._portable.torch import launch, replicas

__all__ = ["context", "ids", "launch", "replicas", "variables"]
