"""Feeds TFRS's corpus metrics, such as `FactorizedTopK`, for the task."""

import tensorflow as tf

from tfrs_logq._core import tracing
from tfrs_logq._core.checks import size
from tfrs_logq._core.inputs.embeddings import Reading
from tfrs_logq._keras import internals


@tracing.plain_python
def update(
    metric: tf.keras.layers.Layer, reading: Reading, match_by: str, is_weighted: bool
) -> None:
    batch, ids = reading.batch, reading.item_ids
    if match_by == "id" and ids is None:
        raise ValueError('`match_metrics_by="id"` needs `candidate_ids`, got None.')
    if match_by == "score" or (match_by == "auto" and internals.corpus_lacks_ids(metric)):
        ids = None
    count = size(reading.queries)
    rows = (
        reading.queries,
        batch.candidates.embeddings(0, count),
        None if ids is None else ids[:count],
        batch.weights if is_weighted else None,
    )
    if batch.is_real is not None:
        rows = tracing.map_tensors(lambda part: tf.boolean_mask(part, batch.is_real), rows)
    metric.update_state(rows[0], rows[1], true_candidate_ids=rows[2], sample_weight=rows[3])
