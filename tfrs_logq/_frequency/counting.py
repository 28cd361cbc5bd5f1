"""Exact counts of the ids in a dataset or an array."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._keras import state

_CHUNK = 2**18


class Counted(NamedTuple):
    ids: np.ndarray  # distinct: int64, or bytes objects
    counts: np.ndarray


def count(data: Any, name: str = "data") -> Counted:
    """The distinct ids in `data`, and how often each occurs."""
    return count_batches(_chunks(name, data), name)


def count_batches(batches: Iterable[Any], name: str) -> Counted:
    parts, num_new = list[Counted](), 0
    for batch in batches:
        ids = _flat_ids(name, batch)
        parts.append(_added_up(ids, np.ones(len(ids), np.int64)))
        # Merging only when the new parts outgrow the old keeps the work linear.
        if (num_new := num_new + len(parts[-1].ids)) > len(parts[0].ids):
            parts, num_new = [merged(parts)], 0
    return merged(parts) if parts else Counted(np.zeros(0, np.int64), np.zeros(0, np.int64))


def from_counts(ids: Any, counts: Any) -> Counted:
    flat = _flat_ids("ids", ids)
    return _added_up(flat, _checked_counts(counts, len(flat)))


def as_state(name: str, counted: Counted) -> dict[str, Any]:
    """What an `ItemFrequency` with these counts saves."""
    ids, counts = counted
    total = int(counts.sum())
    if total == 0:
        raise ValueError(f"`{name}` must hold at least one draw, got none.")
    keys, is_text = framework.host_keys(ids), ids.dtype == object
    order = np.argsort(keys)
    words, offsets = id_arguments.joined_strings(ids[order].tolist() if is_text else [])
    return {
        "format_version": state.FORMAT_VERSION,
        "id_kind": state.id_kind(is_text),
        "total": total,
        "keys": keys[order],
        "counts": counts[order],
        "words": words,
        "offsets": offsets,
    }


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


def merged(parts: list[Counted]) -> Counted:
    if len(parts) == 1:
        return parts[0]
    ids = np.concatenate([part.ids for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    return _added_up(ids, counts)
