"""The arguments of `fit`, `evaluate` and `predict`, before Keras converts them."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq._frameworks import Array, ids, xp
from tfrs_logq._keras import specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest, training

# A `range` takes no memory until it is listed, so a slip in its end has to be caught here.
MAX_RANGE = 500_000_000
_FEATURES_BY_ID = (
    "The item tower gets only ids, since drawn negatives and the catalogue have no row in the "
    "data. Let it look each item's features up by id, as `layers.IdEmbedding(features=...)` does. "
    "docs/from-tfrs.md has a tower with title words and genres."
)


class Targets(NamedTuple):
    item_ids: Array
    exclude_ids: Array | None = None
    negative_ids: Array | None = None


def targets(y: Any) -> Targets:
    given = y if isinstance(y, Mapping) else {"item_ids": y}
    if (has_features := bool(set(given) - set(Targets._fields))) or given.get("item_ids") is None:
        raise ValueError(
            f"`y` must be the item ids, or a dict with `item_ids` and no keys but {Targets._fields}"
            f", got {list(given) if given is y else y}. "
            + (_FEATURES_BY_ID if has_features else "A dataset must yield `(x, y)`.")
        )
    if hasattr(given.get("negative_ids"), "ragged_rank"):
        raise ValueError(
            "`negative_ids` must be a dense [B, K], got ragged lists. Pad them with the model's "
            "`padding_id`, as `lists.to_tensor(padding_id)` does."
        )
    return Targets(**given)


def prepared(name: str, data: Any) -> Any:
    """`data` with its lists, columns and strings as arrays. Refuses ids that Keras would cut."""
    if hasattr(data, "element_spec"):
        return ids.with_overflow_check(name, data)
    if isinstance(data, Mapping):
        return {key: prepared(f"{name}[{key!r}]", part) for key, part in data.items()}
    if isinstance(data, list | tuple) and not _holds_scalars(data):
        return (list if isinstance(data, list) else tuple)(prepared(name, part) for part in data)
    if isinstance(data, range):
        if data[MAX_RANGE:]:
            raise ValueError(f"`{name}` may list at most {MAX_RANGE:,} ids, got {data}.")
        data = np.arange(data.start, data.stop, data.step)
    elif isinstance(data, list | tuple) or hasattr(data, "to_numpy"):
        data = ids.maybe_ragged(name, data)
        data = data if ids.is_ragged(data) else np.asarray(data)
    if not isinstance(data, np.ndarray):
        return ids.with_overflow_check(name, data)
    if data.dtype.kind in "OSUT":
        return ids.as_array(name, data.astype(object))
    return training.with_known_dtype(ids.with_overflow_check(name, data))


def _holds_scalars(data: Any) -> bool:
    """Otherwise a list holds a tower's several inputs."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, numbers.Number | str | bytes | list | tuple)


def as_tensors(name: str, x: Any) -> Nest:
    """For a direct call, in which Keras converts nothing."""

    def tensor(part: Any) -> Array:
        part = part.toarray() if hasattr(part, "toarray") else part
        if not isinstance(part, np.ndarray):
            return part
        is_wide = part.dtype == np.float64
        return training.from_host(part.astype(keras.backend.floatx()) if is_wide else part)

    return specs.mapped(tensor, prepared(name, x))


def is_sparse(array: Any) -> bool:
    """Whether it is a `tf.SparseTensor`, which can't be sliced like the others."""
    return hasattr(array, "dense_shape")


def values(array: Any) -> np.ndarray | None:
    """In NumPy, and flat if it is ragged or sparse. None for a placeholder, which has no values."""
    array = array.values if is_sparse(array) else getattr(array, "flat_values", array)
    try:
        found = xp.to_numpy(array) if xp.is_array(array) else np.asarray(array)
    except (TypeError, ValueError, RuntimeError):
        return None
    return found if found.ndim else None


def weights(y: Any, sample_weight: Any, class_weight: Any = None) -> Any:
    """One `sample_weight` for both. Keras would take the position of a [B, T] id for its class."""
    given = prepared("sample_weight", sample_weight)
    if class_weight:
        by_item = _by_item(y, class_weight)
        if given is not None:
            given = values(given).astype(by_item.dtype)  # type: ignore[union-attr]
            by_item *= given.reshape(*given.shape, *[1] * (by_item.ndim - given.ndim))
        given = by_item
    # Keras takes the keys of a dict `y` for outputs, and wants weights for each.
    is_for_all = isinstance(y, Mapping) and not isinstance(given, Mapping | None)
    return dict.fromkeys(y, given) if is_for_all else given


def _by_item(y: Any, class_weight: Mapping[Any, float]) -> np.ndarray:
    item_ids = None if y is None else targets(y).item_ids
    if item_ids is None or ids.is_ragged(item_ids):
        raise ValueError(
            "`class_weight` needs `y` as a dense array, got a dataset or ragged lists. Give each "
            "row its item's weight in `sample_weight`, which a dataset yields after `x` and `y`."
        )
    distinct, codes = ids.host_unique(ids.to_host("y", item_ids).reshape(-1))
    keys = [key.decode() if isinstance(key, bytes) else key for key in distinct.tolist()]
    each = np.array([class_weight.get(key, 1) for key in keys], keras.backend.floatx())
    return each[codes].reshape(tuple(item_ids.shape))


def validation(data: Any) -> Any:
    """`validation_data`, which is a dataset or `(x, y)`, with or without weights."""
    if not isinstance(data, tuple | list):
        return prepared("validation_data", data)
    pair = tuple(prepared("validation_data", part) for part in data[:2])
    return (*pair, *(weights(data[1], given) for given in data[2:]))


def listed(catalogue: Any, counts: Any, padding_id: object) -> tuple[np.ndarray, np.ndarray | None]:
    """The ids of a catalogue, and their counts, without the padding id."""
    is_range = isinstance(catalogue, range)
    given = ids.to_host("catalogue", prepared("catalogue", catalogue) if is_range else catalogue)
    if given.ndim != 1 or (counts is not None and np.shape(counts) != given.shape):
        raise ValueError(
            "`catalogue` must have shape [N], and `counts` too if it is given, got "
            f"{given.shape} and {None if counts is None else np.shape(counts)}."
        )
    kept = is_item(given, padding_id)
    return given[kept], None if counts is None else np.asarray(counts)[kept]


def id_dtype(catalogue: np.ndarray, trained: str) -> str:
    """That of the training ids, if it holds the catalogue's."""
    fits = "int" in trained and np.array_equal(catalogue.astype(trained), catalogue)
    return trained if fits else specs.of(catalogue).dtype


def is_item(item_ids: np.ndarray, padding_id: object) -> np.ndarray:
    if padding_id is None:
        return np.ones(item_ids.shape, bool)
    return item_ids != (padding_id.encode() if isinstance(padding_id, str) else padding_id)
