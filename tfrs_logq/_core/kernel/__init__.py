"""Each row's log-sum-exp and its gradients, without holding all the scores. It knows no loss."""

from tfrs_logq._core.kernel.blocks import whole
from tfrs_logq._core.kernel.records import Solution
from tfrs_logq._core.kernel.solving import solve
from tfrs_logq._core.kernel.sweeping import sweep
from tfrs_logq._core.kernel.tiling import is_small

solution = Solution

# What a framework's launcher is handed.
__all__ = ["is_small", "solution", "solve", "sweep", "whole"]
