"""Plain layers for Keras 3 and Keras 2: a table of ids, the loss, and the search."""

from tfrs_logq.layers._id_embedding import IdEmbedding
from tfrs_logq.layers._retrieval import RetrievalLoss
from tfrs_logq.layers._sampled import SampledSoftmax
from tfrs_logq.layers._top_k import TopK

__all__ = ["IdEmbedding", "RetrievalLoss", "SampledSoftmax", "TopK"]
