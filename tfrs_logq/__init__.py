"""Corrected sampled softmax for two-tower retrieval, on a kernel that never holds all scores."""
__version__ = "0.1.0"
