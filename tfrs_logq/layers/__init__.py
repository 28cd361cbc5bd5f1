"""Plain layers for Keras 3 and Keras 2: the loss, from embeddings or from ids, and the search."""

from tfrs_logq.layers._retrieval import RetrievalLoss
from tfrs_logq.layers._sampled import SampledSoftmax
from tfrs_logq.layers._top_k import TopK

__all__ = ["RetrievalLoss", "SampledSoftmax", "TopK"]
