"""Works out what each input of a query tower means, so that a server can take it in raw ids."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._frameworks import xp
from tfrs_logq._keras import feeds, internals, specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest, Path
from tfrs_logq.models import _histories
from tfrs_logq.models._export_facts import Facts
from tfrs_logq.models._sequence_encoder import SequenceEncoder
from tfrs_logq.serving._queries import Input

_INSTEAD = 'A SavedModel, `format="tf_saved_model"`, can hold such a tower.'


class Described(NamedTuple):
    structure: Nest  # of `x`, with each input's number as its leaf
    inputs: list[Input]
    feeds: dict[int, feeds.Feed]  # by the number of the input, like `ids`
    ids: dict[int, NDArray]  # of each row of the table
    item_ids: NDArray | None  # of each item number, where they are not the numbers themselves

    def packed(self, leaves: Any) -> Nest:
        return specs.mapped(leaves.__getitem__, self.structure)


def describe(queries: Any, given: Nest, facts: Facts, catalogue: NDArray) -> Described:
    """`given` holds the specs of the user's `input_signature`, or is None."""
    lengths = _lengths(queries, facts.layouts) if given is None else {}
    nest = specs.mapped_with_paths(
        lambda path, spec: _fixed(path, spec, lengths),
        queries.input_specs if given is None else given,
    )
    leaves = specs.leaves(nest)
    number_of = {path: number for number, path in enumerate(leaves)}
    inputs = [
        Input([*path], specs.name_of(path), spec.dtype, [*spec.shape])
        for path, spec in leaves.items()
    ]
    fed = {number_of[path]: feed for path, feed in _feeds(queries.tower, nest).items()}
    own_ids = {number: _own_ids(feed.table) for number, feed in fed.items()}
    item_ids = facts.item_ids
    likeness = {
        number: _likeness(feed, own_ids[number], facts, item_ids, catalogue)
        for number, feed in fed.items()
        # An input of [B, 1] is more often one id than a history, so it needs more evidence.
        if inputs[number].shape
        and (inputs[number].shape != [1] or feed.table.name == facts.table_name)
    }
    histories = [i for i, score in likeness.items() if score >= max(0.5, *likeness.values())]
    if item_ids is None and catalogue.dtype != object:
        item_ids = next((own_ids[i] for i in histories if own_ids[i] is not None), None)
        _require_numbers(catalogue, item_ids, facts)
    ids = {}
    for number, feed in fed.items():
        one, known = inputs[number], own_ids[number]
        one.index, one.is_history = f"input_{number}", number in histories
        one.is_list = one.is_history or one.shape not in ([], [1])
        one.padding = _histories.padding_of(feed, queries.padding.id if one.is_list else None)
        layout = facts.layouts.get(one.name, {})
        one.pads_before = layout.get("padded_before", False) and not layout["padded_after"]
        if known is None and one.is_history:
            known = item_ids
        ids[number] = np.arange(feed.num_rows) if known is None else known[: feed.num_rows]
    structure = specs.mapped_with_paths(lambda path, _: number_of[path], nest)
    described = Described(structure, inputs, fed, ids, item_ids)
    _link_positions(queries, described, facts.layouts)
    for one in inputs:
        _require_servable(one)
        if one.is_list and one.name not in facts.layouts:
            has_length = given is not None or one.name in lengths
            _require_no_layout_needed(queries, described, one, has_length)
    return described


def _lengths(queries: Any, layouts: dict[str, Any]) -> dict[str, int]:
    """For each input, its longest in training, or the length of its `SequenceEncoder`."""
    lengths = {name: layout["length"] for name, layout in layouts.items()}
    parts = internals.layers_of(queries.tower)
    # A graph may be tied to the length of training, and so may a feature of each position.
    is_tied = any(all(x.shape[1:]) and x.shape[1:] for part in parts for x in _declared(part))
    for feed in () if is_tied else queries.side.positions.feeds:
        name = specs.name_of(feed.path)
        own = [x.length for x in parts if isinstance(x, SequenceEncoder) and x.items is feed.table]
        is_list = len(specs.leaves(queries.input_specs)[feed.path].shape) == 1
        if own and is_list and [*lengths.values()].count(lengths.get(name, 0)) < 2:
            lengths[name] = min(own)
    return lengths


def _declared(layer: Any) -> list[Any]:
    return getattr(layer, "inputs", None) or []


def _fixed(path: Path, spec: specs.Spec, lengths: dict[str, int]) -> specs.Spec:
    """With the length that is served, and a dtype that the framework keeps."""
    name = specs.name_of(path)
    if spec.dtype == "string" or spec.is_ragged:
        kind = "ragged" if spec.is_ragged else "text"
        raise ValueError(
            f"An ONNX export takes dense numbers, but the query tower's `{name}` is {kind}. "
            f"Train on padded row numbers of an `IdEmbedding`, which knows its ids. {_INSTEAD}"
        )
    shape = spec.shape
    if name in lengths and shape:
        shape = (lengths[name], *shape[1:])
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
        ids = None if first.table is feed.table else _own_ids(feed.table)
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


def _own_ids(table: Any) -> NDArray | None:
    return table.ids if feeds.has_own_ids(table) else None


def _likeness(
    feed: feeds.Feed,
    ids: NDArray | None,
    facts: Facts,
    item_ids: NDArray | None,
    catalogue: NDArray,
) -> float:
    """How like the item tower's table this one is, from 0 to 1: by its ids, or else by its size."""
    if catalogue.dtype == object:
        item_ids = catalogue
    if ids is not None and item_ids is not None:
        if np.array_equal(ids, item_ids):
            return 1
        shared = set(map(str, ids.tolist())).intersection(map(str, item_ids.tolist()))
        return len(shared) / max(len(ids), len(item_ids))
    if catalogue.dtype == object:
        return 0
    # Either table may have one more row, for padding. If that is row 0, their numbers differ.
    extra = abs(feed.num_rows - (facts.num_rows or int(catalogue.max()) + 1))
    return float(extra <= (feed.padding_id != 0))


def _require_numbers(catalogue: NDArray, ids: NDArray | None, facts: Facts) -> None:
    """The item tower knows no ids, so the catalogue must hold the row numbers of `ids`."""
    if ids is None:
        return
    are_rows = catalogue.min() >= 0 and catalogue.max() < len(ids)
    may_be_ids = facts.num_rows is None and ids.dtype != object and np.isin(catalogue, ids).all()
    if not are_rows or (may_be_ids and (ids[catalogue] != catalogue).any()):
        raise ValueError(
            "The export cannot tell which items the numbers of `catalogue` stand for. Start the "
            "item tower with an `IdEmbedding` that has the ids of the history's table."
        )


def _link_positions(queries: Any, described: Described, layouts: dict[str, Any]) -> None:
    """Finds the inputs that have a value for each position of a history.

    Any input of the history's length counts, unless it varied where the history was padding in
    training, and the tower reads it there. Then it has that length by chance.
    """
    for leader_number, leader in enumerate(described.inputs):
        if not leader.is_history or leader.padding is None:
            continue
        fills = layouts.get(leader.name, {}).get("fills", {})
        for number, one in enumerate(described.inputs):
            if one.is_history or one.follows is not None or one.shape[:1] != leader.shape:
                continue
            if leader.shape == [1] and one.index is not None:
                continue
            blank = one.padding or 0
            fill = fills.get(one.name, blank)
            if fill is None and _is_read_at_padding(queries, described, leader, number):
                continue
            one.follows, one.is_list = leader_number, False
            one.fill = blank if fill is None else fill


def _is_read_at_padding(queries: Any, described: Described, leader: Input, number: int) -> bool:
    arrays = samples(described, [1])
    changed = [array.copy() for array in arrays]
    is_padding = arrays[described.inputs.index(leader)] == leader.padding
    held = changed[number][is_padding]
    has_ids = number in described.ids
    changed[number][is_padding] = (held + 1) % len(described.ids[number]) if has_ids else held == 0
    before, after = (live(queries, described, x) for x in (arrays, changed))
    return not np.allclose(before, after, 1e-5, 1e-7)


def _require_servable(one: Input) -> None:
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


def _require_no_layout_needed(
    queries: Any, described: Described, one: Input, has_length: bool
) -> None:
    """`fit` reads a dataset only to count its items, so it may have seen just one batch's shape."""
    # A `Sequential` takes its `inputs` from the first batch.
    if not isinstance(queries.tower, keras.Sequential) and _declared(queries.tower):
        has_length = has_length or all(all(x.shape[1:]) for x in queries.tower.inputs)
    after = live(queries, described, samples(described, [1]))
    inputs = [dataclasses.replace(each, pads_before=each is one) for each in described.inputs]
    before = live(queries, described, samples(described._replace(inputs=inputs), [1]))
    if not has_length or not np.allclose(after, before, 1e-4, 1e-6):
        raise ValueError(
            f"The export does not know how long `{one.name}` was in training, or on which side it "
            "was padded. Before `recommender`, call `model.adapt(x, y)` on data that holds the "
            "longest history and a padded one."
        )


def samples(described: Described, lengths: list[int]) -> list[NDArray]:
    """A batch with a made-up query for each length of the lists, laid out as a server does."""
    random, arrays = np.random.default_rng(0), []
    for number, one in enumerate(described.inputs):
        shape = [len(lengths), *one.shape]
        if number in described.ids:
            # The two ends of the table, and some rows between.
            count = len(described.ids[number])
            rows = np.array([count - 1, 0, *random.integers(count, size=29)])
            values = np.resize(rows[rows != one.padding], shape)
        elif "float" in one.dtype:
            values = random.uniform(0.5, 1.5, shape)
        else:
            values = random.integers(2, size=shape)
        leader = one if one.follows is None else described.inputs[one.follows]
        if leader.is_list and leader.padding is not None:
            positions = np.arange(one.shape[0])
            values[positions >= np.c_[lengths]] = one.padding if one is leader else one.fill
            values = values[:, ::-1] if leader.pads_before else values
        arrays.append(values.astype(one.dtype, order="C"))
    return arrays


def live(queries: Any, described: Described, arrays: list[NDArray]) -> NDArray:
    return xp.to_numpy(queries(described.packed([xp.asarray(array) for array in arrays])))
