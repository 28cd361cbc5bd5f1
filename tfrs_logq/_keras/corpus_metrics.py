"""Feeds TFRS's corpus metrics, such as `FactorizedTopK`, for the task."""

from tfrs_logq._core.batch import Batch
from tfrs_logq._frameworks import Array, map_arrays, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._keras import internals
from tfrs_logq._keras.platform import keras


@xp.plain_python
def update(
    metric: keras.layers.Layer,
    batch: Batch,
    queries: Array,
    ids: Array | None,
    *,
    match_by: str,
    is_weighted: bool,
) -> object:
    """Updates `metric` with the real rows. `queries` must not be divided by the temperature."""
    if match_by == "id" and ids is None:
        raise ValueError('`match_metrics_by="id"` needs `candidate_ids`, got None.')
    if match_by == "score" or (match_by == "auto" and internals.corpus_lacks_ids(metric)):
        ids = None
    count = xp.size(queries)
    rows = (
        queries,
        batch.candidates.positives(count),
        None if ids is None else xp.first(ids, count),
        batch.weights if is_weighted else None,
    )
    if batch.is_real is not None:
        real = framework.positions(batch.is_real)
        rows = map_arrays(lambda part: xp.take(part, real), rows)
    return metric.update_state(rows[0], rows[1], true_candidate_ids=rows[2], sample_weight=rows[3])
