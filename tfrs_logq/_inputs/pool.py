"""The candidates of all replicas."""

from tfrs_logq._core.batch import Batch, Pool
from tfrs_logq._frameworks import Array, map_arrays, replicas, xp


def gathered(batch: Batch, cross_replica: bool) -> Pool:
    if not cross_replica or replicas.count_in_reach() == 1:
        return Pool.of(batch)
    num_rows = xp.size(batch.weights)
    local = batch.candidates._replace(table=batch.candidates.embeddings(), table_rows=None)
    sizes = replicas.gather(xp.full([1], 0, "int32") + num_rows)
    is_extra = replicas.gather(xp.arange(xp.size(local.log_q)) >= num_rows)
    num_positives, num_columns = xp.sum(sizes), xp.size(is_extra)
    extras_so_far = xp.cumsum(xp.cast(is_extra, "int32"))
    positions = xp.arange(num_columns)
    places = xp.where(is_extra, num_positives + extras_so_far - 1, positions - extras_so_far)
    order = xp.segment_sum(positions, places, num_columns)

    def joined(x: Array) -> Array:
        return (xp.lookup if "float" in xp.dtype(x) else xp.take)(replicas.gather(x), order)

    own_columns = xp.sum(xp.first(sizes, replicas.index())) + xp.arange(num_rows)
    return Pool(map_arrays(joined, local), num_positives, own_columns, replicas.gather)
