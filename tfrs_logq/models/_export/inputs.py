"""Describes each input of a query tower, so that a server can take it in raw ids."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._frameworks import xp
from tfrs_logq._keras import feeds, internals, specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest, Path
from tfrs_logq._served.inputs import Input
from tfrs_logq.models import _histories
from tfrs_logq.models._export import roles
from tfrs_logq.models._export.training_record import TrainingRecord
from tfrs_logq.models._sequence_encoder import SequenceEncoder

_INSTEAD = 'A SavedModel, `format="tf_saved_model"`, can hold such a tower.'


class TowerInputs(NamedTuple):
    structure: Nest  # of `x`, with each input's number as its leaf
    inputs: list[Input]
    feeds: dict[int, feeds.Feed]  # by the number of the input, like `ids`
    ids: dict[int, NDArray]  # of each row of the table
    item_ids: NDArray | None  # of each item number, where they are not the numbers themselves

    def packed(self, leaves: Any) -> Nest:
        return specs.mapped(leaves.__getitem__, self.structure)


def describe(
    queries: Any,
    record: TrainingRecord,
    catalogue: NDArray,
    signature: Nest,
    history: Any,
    per_position: Any,
) -> TowerInputs:
    """`signature` holds the specs of the user's `input_signature`, or is None."""
    fixed = functools.partial(_fixed, {} if signature else record.layouts)
    nest = specs.mapped_with_paths(fixed, signature or queries.side.inputs)
    leaves = specs.leaves(nest)
    number_of = {path: number for number, path in enumerate(leaves)}
    inputs = [
        Input([*path], specs.name_of(path), spec.dtype, [*spec.shape])
        for path, spec in leaves.items()
    ]
    fed = {number_of[path]: feed for path, feed in _feeds(queries.tower, nest).items()}
    own_ids = {number: feeds.own_ids(feed.table) for number, feed in fed.items()}
    item_ids, is_text = record.item_ids, catalogue.dtype == object
    histories = roles.histories(history, inputs, fed, record, catalogue if is_text else item_ids)
    if item_ids is None and not is_text:
        item_ids = next((own_ids[i] for i in histories if own_ids[i] is not None), None)
        _require_numbers(catalogue, item_ids, record)
    ids, padding_id = {}, queries.side.positions.padding.id
    for number, feed in fed.items():
        one, known = inputs[number], own_ids[number]
        one.index, one.is_history = f"input_{number}", number in histories
        one.is_list = one.is_history or one.shape not in ([], [1])
        one.padding = _histories.padding_of(feed, padding_id if one.is_list else None)
        layout = record.layouts.get(one.name, {})
        one.pads_before = layout.get("padded_before", False) and not layout["padded_after"]
        if known is None and one.is_history and (is_text or item_ids is not None):
            _require_numbered_alike(one, feed, item_ids)
            known = item_ids
        ids[number] = np.arange(feed.num_rows) if known is None else known[: feed.num_rows]
    roles.link_positions(per_position, inputs)
    for number, one in enumerate(inputs):
        _require_servable(one, record, len(ids.get(number, ())))
    if not signature and not per_position:
        _lengthen_to_encoders(queries.tower, inputs, fed)
    structure = specs.mapped_with_paths(lambda path, _: number_of[path], nest)
    return TowerInputs(structure, inputs, fed, ids, item_ids)


def _lengthen_to_encoders(tower: Any, inputs: list[Input], fed: dict[int, feeds.Feed]) -> None:
    """A `SequenceEncoder` reads its own `length`, unless an `Input` fixes that of training."""
    parts = internals.layers_of(tower)
    shapes = [x.shape[1:] for part in parts for x in getattr(part, "inputs", None) or ()]
    if any(shape and all(shape) for shape in shapes):
        return
    for number, feed in fed.items():
        own = [x.length for x in parts if isinstance(x, SequenceEncoder) and x.items is feed.table]
        if own and inputs[number].is_list:
            inputs[number].shape = [min(own)]


def _fixed(layouts: dict[str, Any], path: Path, spec: specs.Spec) -> specs.Spec:
    """With the length that is served, and a dtype that the framework keeps."""
    name = specs.name_of(path)
    if spec.dtype == "string" or spec.is_ragged:
        kind = "ragged" if spec.is_ragged else "text"
        raise ValueError(
            f"An ONNX export takes dense numbers, but the query tower's `{name}` is {kind}. "
            f"Train on padded row numbers of an `IdEmbedding`, which knows its ids. {_INSTEAD}"
        )
    shape = spec.shape
    if name in layouts and shape:
        shape = (layouts[name]["length"], *shape[1:])
    if not all(shape):
        raise ValueError(
            f"An ONNX export needs the longest shape of `{name}`, and knows only {(None, *shape)}. "
            'Pass it, as in `input_signature=keras.Input([50], dtype="int32")`.'
        )
    dtype = "int64" if spec.dtype in ("uint16", "uint32", "uint64") else spec.dtype
    return dataclasses.replace(spec, shape=shape, dtype=xp.dtype(xp.asarray(np.zeros(1, dtype))))


def _feeds(tower: Any, nest: Nest) -> dict[Path, feeds.Feed]:
    """One table for each input that holds ids."""
    found, chosen = feeds.find(tower, nest), dict[Path, feeds.Feed]()
    for feed in sorted(found, key=lambda feed: (not feeds.has_own_ids(feed.table), feed.num_rows)):
        first = chosen.setdefault(feed.path, feed)
        ids = None if first.table is feed.table else feeds.own_ids(feed.table)
        if ids is not None and not np.array_equal(ids, first.table.ids):
            raise ValueError(
                f"`{specs.name_of(feed.path)}` goes into the tables {first.table.name!r} and "
                f"{feed.table.name!r}, which have different ids, so the export cannot look it up."
            )
    for layer in internals.layers_of(tower):
        if not (feeds.is_id_embedding(layer) or isinstance(layer, keras.layers.Embedding)):
            continue
        is_fed = any(feed.table is layer for feed in found)
        if not is_fed and (not found or feeds.has_own_ids(layer)):
            raise ValueError(
                f"The export cannot tell which input feeds the table {layer.name!r}. An input must "
                f"go straight into it, with no lookup, slice or arithmetic between. {_INSTEAD}"
            )
    return chosen


def _require_numbered_alike(one: Input, feed: feeds.Feed, item_ids: NDArray | None) -> None:
    """The history's table has no ids, so its row i must be item i, with at most padding after."""
    spare_rows = (0,) if feed.padding_id == 0 else (0, 1)
    if item_ids is None or feed.num_rows - len(item_ids) not in spare_rows:
        raise ValueError(
            f"The export cannot tell which items the {feed.num_rows} rows of the table for "
            f"`{one.name}` stand for. Make it an `IdEmbedding` of the items' ids."
        )


def _require_numbers(catalogue: NDArray, ids: NDArray | None, record: TrainingRecord) -> None:
    """The item tower knows no ids, so the catalogue must hold the row numbers of `ids`."""
    if ids is None:
        return
    are_rows = catalogue.min() >= 0 and catalogue.max() < len(ids)
    may_be_ids = record.num_rows is None and ids.dtype != object and np.isin(catalogue, ids).all()
    if not are_rows or (may_be_ids and (ids[catalogue] != catalogue).any()):
        raise ValueError(
            "The export cannot tell which items the numbers of `catalogue` stand for. Start the "
            "item tower with an `IdEmbedding` that has the ids of the history's table."
        )


def _require_servable(one: Input, record: TrainingRecord, num_ids: int) -> None:
    if one.index is not None and len(one.shape) > 1:
        raise ValueError(
            f"An ONNX export takes one id or one list of ids for each query, but `{one.name}` has "
            f"shape {(None, *one.shape)}. {_INSTEAD}"
        )
    if one.is_list and one.padding is None:
        raise ValueError(
            f"The export cannot pad a short `{one.name}`, because its table has no row for that. "
            "Use an `IdEmbedding` or `mask_zero=True`, or one of its rows as `padding_id`."
        )
    if one.is_list and one.name not in record.layouts:
        raise ValueError(
            f"The export does not know how long `{one.name}` was in training, or on which side it "
            "was padded. Before `recommender`, call `model.adapt(x, y)` on data that holds the "
            "longest history and a padded one."
        )
    is_row = one.fill == one.padding or one.fill in range(num_ids)
    if one.follows is not None and one.index is not None and not is_row:
        raise ValueError(
            f"`per_position` must pad `{one.name}` with a row number of its table, got {one.fill}."
        )
