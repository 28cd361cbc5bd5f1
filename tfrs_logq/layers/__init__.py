"""The retrieval loss as plain layers, for Keras 3 and Keras 2: from embeddings, or from ids."""

from tfrs_logq.layers._retrieval import RetrievalLoss
from tfrs_logq.layers._sampled import SampledSoftmax

__all__ = ["RetrievalLoss", "SampledSoftmax"]
