"""Computes each row's log-sum-exp and its gradients, for any loss, without holding all scores."""

from tfrs_logq._core.kernel.blocks import whole
from tfrs_logq._core.kernel.records import Solution
from tfrs_logq._core.kernel.solving import solve
from tfrs_logq._core.kernel.sweeping import sweep
from tfrs_logq._core.kernel.tiling import is_small

# The functions that each framework's `launch.py` calls.
__all__ = ["Solution", "is_small", "solve", "sweep", "whole"]
