"""Starts today's model from yesterday's weights, although ids have come, gone and moved."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq._keras import copying, feeds, internals, specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import training
from tfrs_logq._spelling import spelled
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import _counts, _matching
from tfrs_logq.models._matching import Pair
from tfrs_logq.models._sequence_encoder import SequenceEncoder
from tfrs_logq.models._two_tower import TwoTower

_CHUNK_ROWS = 2**16


class IdCounts(NamedTuple):
    kept: int
    new: int
    dropped: int


class _Moves(NamedTuple):
    """The rows of the ids that both tables have."""

    today: np.ndarray
    yesterday: np.ndarray


def warm_start(model: Any, source: Any, *, same_rows: Iterable[Any] = ()) -> dict[str, IdCounts]:
    """Copies the weights of `source` into `model`, and each `IdEmbedding`'s rows by their ids.

    New ids keep their fresh rows. Vocabularies, features, frozen tables, indexes, samplers,
    frequency tables and the optimizer stay as they are. If it raises, no weight has changed.

    Args:
        model: Any Keras model. Its layers are built as those of `source`, if they are not yet.
        source: A model of the same architecture, or its `.keras` file.
        same_rows: Tables without ids, such as an `Embedding` of weekdays, whose rows mean the same
            in both models, or their names. Any other trainable table without ids raises.

    Returns:
        For each table with ids, by its layer's name, how many ids are `kept`, `new` and `dropped`.
    """
    _arguments.instance("model", model, keras.Model, "a Keras model")
    _arguments.instance(
        "source", source, (keras.Model, str, os.PathLike), "a Keras model or a path"
    )
    same_rows = _listed_layers(model, same_rows)
    if not isinstance(source, keras.Model):
        source = keras.models.load_model(os.fspath(source), compile=False)

    are_two_towers = isinstance(model, TwoTower) and isinstance(source, TwoTower)
    with model._undone_on_failure(counts=False) if are_two_towers else contextlib.nullcontext():
        if are_two_towers:
            _take_form(model, source)
        with training.variable_scope(model):
            pairs = [pair for pair in _matching.pairs(model, source) if not _is_frozen_table(pair)]
        _require_same_columns(model, source)
        moves = {id(pair.today): _checked_moves(pair, same_rows) for pair in pairs}

    report: dict[str, IdCounts] = {}
    for pair in pairs:
        _copy(pair, rows := moves[id(pair.today)])
        if rows is not None:
            kept, sizes = len(rows.today), (layer.embeddings.shape[0] for layer in pair[1:])
            name = pair.path if pair.today.name in report else pair.today.name
            report[name] = IdCounts(kept, *(size - kept for size in sizes))
    if are_two_towers:
        _take_over(model, source, moves.get(id(model._form.item_table)))
    return report


def _listed_layers(model: Any, given: Any) -> list[Any]:
    found, layers = [], internals.layers_of(model)
    for one in [given] if isinstance(given, keras.layers.Layer | str) else given:
        matches = [x for x in layers if x is one or (isinstance(one, str) and x.name == one)]
        if not matches:
            raise ValueError(f"`same_rows` must list layers of `model`, got {one!r}.")
        if len(matches) > 1:
            raise ValueError(f"`same_rows` has the name {one!r} of several layers. List the layer.")
        found += matches
    return found


def _take_form(model: TwoTower, source: TwoTower) -> None:
    """Builds `model` for yesterday's data, of which today's encoder may read fewer items."""
    encoder = model.query_tower
    longest = encoder.length if isinstance(encoder, SequenceEncoder) else math.inf

    def cut(spec: specs.Spec) -> specs.Spec:
        shape = tuple(size and int(min(size, longest)) for size in spec.shape)
        return dataclasses.replace(spec, shape=shape)

    model._build(model._form.inputs or specs.mapped(cut, source._form.inputs))
    model._form.layouts = model._form.layouts or {
        name: layout | {"length": min(layout["length"], longest)}
        for name, layout in source._form.layouts.items()
    }


def _require_same_columns(model: Any, source: Any) -> None:
    """Where a word is a column of the next layer's input, that layer's weights go by its place."""
    encodes = any(isinstance(x, keras.layers.CategoryEncoding) for x in internals.layers_of(model))
    for pair in _matching.lookups(model, source):
        gives_columns = encodes or pair.today.get_config()["output_mode"] != "int"
        if gives_columns and pair.today.get_vocabulary() != pair.yesterday.get_vocabulary():
            raise ValueError(
                f"{pair.title} gives each word a column, and its vocabulary differs from that in "
                "`source`, so the next layer's weights would go to other words. Keep yesterday's "
                "vocabulary, or look the words up in a `layers.IdEmbedding` of them."
            )


def _is_table(layer: Any) -> bool:
    if copying.wraps_torch_module(layer):
        return any(hasattr(module, "num_embeddings") for module in layer.module.modules())
    return isinstance(layer, keras.layers.Embedding) or feeds.is_id_embedding(layer)


def _is_frozen_table(pair: Pair) -> bool:
    """A table that was trained yesterday, and is frozen only today, still needs its rows."""
    return all(_is_table(layer) and not layer.trainable_weights for layer in pair[1:])


def _learnt_weights(layer: Any) -> list[Any]:
    if not feeds.is_id_embedding(layer):
        return internals.own_weights(layer)
    return [w for name, w in layer._named_weights().items() if name not in ("features", "ids")]


def _checked_moves(pair: Pair, same_rows: list[Any]) -> _Moves | None:
    """None where the weights are copied whole."""
    by_id = feeds.has_own_ids(pair.today) and feeds.has_own_ids(pair.yesterday)
    if _is_table(pair.today) and not by_id and pair.today not in same_rows:
        raise ValueError(
            f"{pair.title} has no ids of its own in both models, so its rows may be numbered "
            "otherwise today. Make it a `layers.IdEmbedding` of its ids or, if its rows mean the "
            "same every day, list the layer in `same_rows`."
        )
    ours, theirs = ([tuple(w.shape) for w in _learnt_weights(layer)] for layer in pair[1:])
    if by_id:
        ours[0], theirs[0] = ("any", *ours[0][1:]), ("any", *theirs[0][1:])
    if ours != theirs:
        raise ValueError(f"{pair.title} has weights of shapes {ours}, but {theirs} in `source`.")
    if not by_id:
        return None
    today, yesterday = pair.today.ids, pair.yesterday.ids
    if len((moves := _common_rows(today, yesterday)).today):
        return moves
    raise ValueError(
        f"{pair.title} shares no id with its table in `source`. Its ids start with "
        f"{today[:3].tolist()}, and those with {yesterday[:3].tolist()}."
    )


def _common_rows(today: np.ndarray, yesterday: np.ndarray) -> _Moves:
    if today.dtype == yesterday.dtype != object:
        return _Moves(*np.intersect1d(today, yesterday, True, True)[1:])
    row_of = {key: row for row, key in enumerate(yesterday.tolist())}
    # An id as it was spelled wins, since a table may have both "12" and "12.0".
    row_of = {spelled(key): row for key, row in row_of.items() if isinstance(key, str)} | row_of
    keys = (x if x in row_of or not isinstance(x, str) else spelled(x) for x in today.tolist())
    rows = np.array([row_of.get(key, -1) for key in keys])
    return _Moves(np.flatnonzero(rows >= 0), rows[rows >= 0])


def _copy(pair: Pair, moves: _Moves | None) -> None:
    weights = list(zip(*map(_learnt_weights, pair[1:]), strict=True))
    if moves is not None:
        ours, theirs = weights.pop(0)
        table, earlier = np.require(ours.numpy(), requirements="W"), theirs.numpy()
        for start in range(0, len(moves.today), _CHUNK_ROWS):
            part = slice(start, start + _CHUNK_ROWS)
            table[moves.today[part]] = earlier[moves.yesterday[part]]
        ours.assign(table)
    for ours, theirs in weights:
        ours.assign(training.copy_of(theirs))
    if isinstance(pair.today, keras.layers.Normalization):
        pair.today.finalize_state()
    elif copying.wraps_torch_module(pair.today):
        # Keras lists its parameters, but not its buffers.
        pair.today.module.load_state_dict(pair.yesterday.module.state_dict())


def _take_over(model: TwoTower, source: TwoTower, moves: _Moves | None) -> None:
    """What a model needs to recommend and export before its first `fit`."""
    model._form.forget_compiled()
    frequency: Any = model.frequency
    earlier: Any = source.frequency
    if not model._counts_itself or _counts.total(frequency) or not _counts.total(earlier):
        return
    if moves is not None:
        counts = np.round(earlier._counts_of("ids", moves.yesterday))
        if counts.any():
            _counts.fill(frequency, moves.today[counts > 0], counts[counts > 0])
    elif isinstance(earlier, ItemFrequency) and not _renumbers(model.item_tower):
        frequency.load_own_variables(earlier._state())


def _renumbers(item_tower: Any) -> bool:
    """Whether its input may mean other items today. A lookup takes the ids themselves."""
    parts = internals.layers_of(item_tower)
    has_lookup = any(hasattr(part, "get_vocabulary") for part in parts)
    return any(map(feeds.has_own_ids, parts)) and not has_lookup
