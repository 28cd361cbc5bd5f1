"""Writes a recommender as the folder that `serving.load` opens."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _arguments, counting
from tfrs_logq._keras import converters, specs
from tfrs_logq._search.copies import first_copies
from tfrs_logq._search.dial import popularity_bias
from tfrs_logq._served import folder as served
from tfrs_logq._served.folder import Files
from tfrs_logq._served.ids import UNKNOWN, Index, index_files
from tfrs_logq._served.inputs import ITEMS, Input
from tfrs_logq.models._export import tower
from tfrs_logq.models._export.inputs import TowerInputs, describe
from tfrs_logq.models._export.training_record import TrainingRecord


def write(
    path: Any,
    queries: Any,
    search: Any,
    record: TrainingRecord | None,
    *,
    input_signature: Any,
    seen: Any = None,
    history: Any = ...,
    per_position: Mapping[Any, float] | None = None,
    example: Any = None,
    blend: counting.Blend | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """`queries` is the recommender's `QueryEncoder`, and `search` its `TopK`."""
    if record is None:
        raise ValueError(
            "This recommender was saved by version 0.1.0, which kept no counts for an ONNX export. "
            "Load the TwoTower, and call `recommender` again."
        )
    if not record.counts.any():
        raise ValueError(
            "An ONNX export gives strangers the most popular items, but no item of the catalogue "
            "has a count. Pass `counts=` to `recommender`."
        )
    served.require_writable(path)
    vectors, catalogue = search._candidates()
    if catalogue.dtype == object:
        catalogue = np.array([x.decode() if isinstance(x, bytes) else x for x in catalogue], object)
    signature = specs.mapped(_spec_of, input_signature)
    with converters.converting():
        tower_inputs = describe(queries, record, catalogue, signature, history, per_position)
        item_ids = catalogue if tower_inputs.item_ids is None else tower_inputs.item_ids[catalogue]
        files = index_files(ITEMS, item_ids, gives_ids=True)
        for number, ids in tower_inputs.ids.items():
            files |= _input_files(tower_inputs.inputs[number], ids, item_ids)
        if seen is not None:
            files |= _seen_files(seen, tower_inputs, catalogue, files)
        if blend is not None:
            _require_blendable(blend, tower_inputs.inputs, len(catalogue))
        graph, tables = tower.convert(queries, tower_inputs, example)
    files |= {f"table_{number}.npy": table for number, table in enumerate(tables)}
    unit_bias = popularity_bias(record.counts, 1, record.temperature)
    files |= {
        "query_tower.onnx": graph,
        "item_vectors.npy": np.ascontiguousarray(vectors),
        "item_norms.npy": np.sqrt(np.vecdot(vectors, vectors)),
        "item_counts.npy": record.counts,
        "item_bias.npy": unit_bias.astype(vectors.dtype),
    }
    settings = {
        "inputs": [dataclasses.asdict(one) for one in tower_inputs.inputs],
        "has_copies": bool((first_copies(vectors) != np.arange(len(vectors))).any()),
        "num_tables": len(tables),
        "popularity": record.popularity,
        "total_count": record.total or float(record.counts.sum()),
    }
    if metadata is not None:
        # As it will be read, since the checksum is over the sorted keys.
        settings["metadata"] = json.loads(json.dumps(metadata))
    if blend is not None:
        files |= {f"counts_{name}.npy": array for name, array in blend.counts._asdict().items()}
        settings["weights"] = {kind: getattr(blend, kind)._asdict() for kind in blend._fields[1:]}
        # Strangers get the recent best-sellers.
        files["item_counts.npy"] = recent = blend.counts.recent.astype(np.float64)
        settings["total_count"] = recent.sum()
    served.write(path, settings, files)


def _require_blendable(blend: counting.Blend, inputs: list[Input], num_items: int) -> None:
    _arguments.instance("blend", blend, counting.Blend, "a `counting.Blend`")
    if [(one.is_history, one.index) for one in inputs] != [(True, ITEMS)]:
        raise ValueError(
            "`blend` needs a query tower whose only input is a history, and a catalogue of all the "
            f"rows of its table in order, got the inputs {[one.name for one in inputs]}."
        )
    towers = blend.new_items.tower, blend.with_repeats.tower
    if len(blend.counts.users) != num_items or towers != (1, 1):
        raise ValueError(
            f"`blend` must count the catalogue's {num_items:,} items and weigh the tower by 1, got "
            f"{len(blend.counts.users):,} items and the weights {towers}."
        )


def _spec_of(declared: Any) -> specs.Spec:
    # Every `keras.Input` has a `ragged_rank`, which is None unless it is ragged.
    is_ragged = bool(getattr(declared, "ragged_rank", None))
    return dataclasses.replace(specs.of(declared), is_ragged=is_ragged)


def _input_files(one: Input, ids: NDArray, item_ids: NDArray) -> Files:
    rows = np.flatnonzero(np.arange(len(ids)) != (-1 if one.padding is None else one.padding))
    if rows[-1] == len(rows) - 1 and np.array_equal(ids[: len(rows)], item_ids):
        # Then one lookup finds both the row that the tower reads and the item that was seen.
        one.index = ITEMS
        return {}
    return index_files(str(one.index), ids[rows], rows=rows)


def _seen_files(seen: Any, tower_inputs: TowerInputs, catalogue: NDArray, files: Files) -> Files:
    """The items of the user in row u are `seen_items[seen_starts[u] : seen_starts[u + 1]]`."""
    user, seen = _user_input(seen, tower_inputs.inputs)
    pairs = np.asarray(seen, None if hasattr(seen, "__array__") else object)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"`seen` must be [M, 2] pairs of a user and an item, got {pairs.shape}.")
    user.has_seen = True
    num_users = len(tower_inputs.ids[tower_inputs.inputs.index(user)])
    if any(isinstance(value, str | bytes) for value in pairs[:1].flat):
        users = np.array(Index(str(user.index), files).rows("seen", pairs[:, 0].tolist()))
        items = np.array(Index(ITEMS, files).rows("seen", pairs[:, 1].tolist()), np.int32)
    else:
        count = None if tower_inputs.item_ids is None else len(tower_inputs.item_ids)
        users, numbered = _numbers(pairs[:, 0], "user", num_users), index_files("n", catalogue)
        items = Index("n", numbered).find(_numbers(pairs[:, 1], "item", count))
    is_kept = (users != UNKNOWN) & (items != UNKNOWN)
    if len(pairs) and not is_kept.any():
        raise ValueError("No pair of `seen` has both a known user and an item of the catalogue.")
    users, items = users[is_kept], items[is_kept]
    return {
        "seen_starts.npy": np.r_[0, np.bincount(users, minlength=num_users).cumsum()],
        "seen_items.npy": items[np.argsort(users, kind="stable")],
    }


def _user_input(seen: Any, inputs: list[Input]) -> tuple[Input, Any]:
    """The input that `seen` is about, and the pairs."""
    single = [one for one in inputs if one.index and not one.is_list and one.follows is None]
    if not single:
        raise ValueError("`seen` is for a query tower on a user's id, and this one takes none.")
    keys = [one.path[-1] for one in single if one.path]
    if isinstance(seen, Mapping) and len(seen) == 1 and keys.count(key := next(iter(seen))) == 1:
        return single[keys.index(key)], seen[key]
    if len(single) > 1:
        raise ValueError(
            f"The query tower takes several ids, {keys}, so `seen` must name the user's, as in "
            f"`seen={{{keys[0]!r}: pairs}}`."
        )
    return single[0], seen


def _numbers(column: NDArray, what: str, count: int | None) -> NDArray:
    numbers = np.array(column.tolist()) if column.dtype == object else column
    if len(numbers) and (
        numbers.dtype.kind not in "iu"
        or (count and not 0 <= numbers.min() <= numbers.max() < count)
    ):
        raise ValueError(
            f"`seen` must hold each {what}'s number as `fit` takes it, like `log.pairs`"
            + (f", from 0 to {count - 1}" if count else "")
            + f", got {numbers.dtype} from {numbers.min()} to {numbers.max()}."
        )
    return numbers.astype(np.int64)
