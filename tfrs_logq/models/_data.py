"""The data that `fit`, `evaluate` and `predict` are given, before Keras converts it."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq._frameworks import Array, ids, xp
from tfrs_logq._keras import specs
from tfrs_logq._keras.specs import Nest


class Targets(NamedTuple):
    item_ids: Array
    exclude_ids: Array | None = None
    negative_ids: Array | None = None


def targets(y: Any) -> Targets:
    given = y if isinstance(y, Mapping) else {"item_ids": y}
    if given.get("item_ids") is None or set(given) - set(Targets._fields):
        raise ValueError(
            f"`y` must be the item ids, or a dict with `item_ids` and no keys but {Targets._fields}"
            f", got {sorted(given) if given is y else y}. A dataset must yield `(x, y)`."
        )
    return Targets(**given)


def prepared(name: str, data: Any) -> Any:
    """`data` with its lists, columns and strings as arrays. Refuses ids that Keras would cut."""
    if hasattr(data, "element_spec"):
        return ids.uncut(name, data)
    if isinstance(data, Mapping):
        return {key: prepared(f"{name}[{key!r}]", part) for key, part in data.items()}
    if isinstance(data, list | tuple) and not _holds_scalars(data):
        return (list if isinstance(data, list) else tuple)(prepared(name, part) for part in data)
    if isinstance(data, list | tuple | range) or hasattr(data, "to_numpy"):
        data = ids.maybe_ragged(name, data)
        data = data if ids.is_ragged(data) else np.asarray(data)
    if isinstance(data, np.ndarray) and data.dtype.kind in "OSUT":
        return ids.as_array(name, data.astype(object))
    return ids.uncut(name, data)


def weights_like(y: Any, sample_weight: Any) -> Any:
    """Keras takes the keys of a dict `y` for outputs, and wants weights for each."""
    weights = prepared("sample_weight", sample_weight)
    if isinstance(y, Mapping) and not isinstance(weights, Mapping | None):
        return dict.fromkeys(y, weights)
    return weights


def validation(data: Any) -> Any:
    """`validation_data`, which is a dataset or `(x, y)`, with or without weights."""
    if not isinstance(data, tuple | list):
        return prepared("validation_data", data)
    pair = tuple(prepared("validation_data", part) for part in data[:2])
    return (*pair, *(weights_like(data[1], weights) for weights in data[2:]))


def _holds_scalars(data: Any) -> bool:
    """Otherwise a list holds a tower's several inputs."""
    return all(
        _holds_scalars(part)
        if isinstance(part, list | tuple)
        else isinstance(part, numbers.Number | str | bytes)
        for part in data[:1]
    )


def as_tensors(name: str, x: Any) -> Nest:
    """For a direct call, in which Keras converts nothing."""
    given = prepared(name, x)
    return specs.mapped(lambda a: xp.asarray(a) if isinstance(a, np.ndarray) else a, given)


def first_batch(x: Any, y: Any) -> tuple[Nest, Any] | None:
    """What shows the shapes and dtypes of a batch's `x` and `y`. None for a Python iterator."""
    if hasattr(x, "element_spec"):
        spec = x.element_spec
        x, y = spec[:2] if isinstance(spec, tuple) and len(spec) > 1 else (spec, None)
    elif y is None and not (hasattr(x, "shape") or isinstance(x, Mapping | list | tuple)):
        return None
    found: list[bool] = []
    specs.mapped(lambda part: found.append(hasattr(part, "dtype")), (x, y))
    return (x, y) if all(found) else None


def listed(catalogue: Any, counts: Any, padding_id: object) -> tuple[np.ndarray, np.ndarray | None]:
    """The ids of a catalogue, and their counts, without the padding id."""
    given = ids.to_host("catalogue", catalogue)
    if given.ndim != 1 or (counts is not None and np.shape(counts) != given.shape):
        raise ValueError(
            "`catalogue` must have shape [N], and `counts` too if it is given, got "
            f"{given.shape} and {None if counts is None else np.shape(counts)}."
        )
    is_item = given != (padding_id.encode() if isinstance(padding_id, str) else padding_id)
    return given[is_item], None if counts is None else np.asarray(counts)[is_item]
