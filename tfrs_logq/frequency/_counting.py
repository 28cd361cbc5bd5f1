"""Exact counts of the ids in a dataset or an array."""

from typing import Any, NamedTuple

import numpy as np

from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids as id_arguments

_CHUNK = 2**18


class Counted(NamedTuple):
    ids: np.ndarray  # distinct: int64, or bytes objects
    counts: np.ndarray


def count(data: Any, name: str = "data") -> Counted:
    """The distinct ids in `data`, and how often each occurs."""
    parts: list[Counted] = []
    for chunk in _chunks(name, data):
        ids = _flat_ids(name, chunk)
        parts.append(_added_up(ids, np.ones(len(ids), np.int64)))
        # Merging only when the new parts outgrow the old keeps the work linear.
        if sum(len(part.ids) for part in parts[1:]) > len(parts[0].ids):
            parts = [_merged(parts)]
    return _merged(parts) if parts else Counted(np.zeros(0, np.int64), np.zeros(0, np.int64))


def from_counts(ids: Any, counts: Any) -> Counted:
    flat = _flat_ids("ids", ids)
    return _added_up(flat, _checked_counts(counts, len(flat)))


def _chunks(name: str, data: Any) -> Any:
    if not hasattr(data, "element_spec"):
        return [data]
    # Whoever has a `tf.data.Dataset` has TensorFlow, on any back end.
    from tfrs_logq._frameworks.tf_data.ids import id_chunks

    return id_chunks(name, data, _CHUNK)


def _flat_ids(name: str, value: Any) -> np.ndarray:
    ids = framework.to_host(name, value).reshape(-1)
    if ids.dtype.kind not in "iuO":
        ids = framework.to_host(name, id_arguments.as_ids(name, value)).reshape(-1)
    return ids if ids.dtype == object else ids.astype(np.int64)


def _checked_counts(counts: Any, length: int) -> np.ndarray:
    given = np.asarray(counts).reshape(-1)
    if len(given) != length:
        raise ValueError(f"`counts` has {len(given)} entries, but `ids` has {length}.")
    if given.dtype.kind not in "iuf":
        raise ValueError(f"`counts` must hold whole numbers, got {given.dtype}.")
    is_count = (given >= 0) & (given == np.floor(given))
    wrong = given[~is_count]
    if wrong.size:
        raise ValueError(f"`counts` must hold whole numbers of at least 0, got {wrong[0]}.")
    total = given.sum(dtype=np.float64)
    if total >= 2.0**63:
        raise ValueError(f"`counts` must add up to less than 2**63, got {total}.")
    return given.astype(np.int64)


def _added_up(ids: np.ndarray, counts: np.ndarray) -> Counted:
    distinct, codes = framework.host_unique(ids)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, codes, counts)
    return Counted(distinct, totals)


def _merged(parts: list[Counted]) -> Counted:
    if len(parts) == 1:
        return parts[0]
    ids = np.concatenate([part.ids for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    return _added_up(ids, counts)
