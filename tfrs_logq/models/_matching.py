"""Pairs the layers of two models of one architecture by their place, since names vary by run."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfrs_logq import layers
from tfrs_logq._keras import internals, specs
from tfrs_logq._keras.platform import keras
from tfrs_logq.models._recommender import Recommender

_LOOKUPS = (keras.layers.StringLookup, keras.layers.IntegerLookup, keras.layers.TextVectorization)
# What these hold is made from today's data, and is not learnt.
_DERIVED = (
    *_LOOKUPS,
    keras.metrics.Metric,
    keras.layers.Discretization,
    layers.TopK,
    Recommender,
)
_DERIVED_MODULES = (
    "tfrs_logq.frequency",
    "tfrs_logq.sampling",
    "tensorflow_recommenders.metrics",
    "tensorflow_recommenders.layers.factorized_top_k",
)


class Pair(NamedTuple):
    path: str
    today: Any
    yesterday: Any

    @property
    def title(self) -> str:
        return _title(self.path, self.today)


def pairs(model: Any, source: Any) -> list[Pair]:
    """Each layer of `model` that has weights, once. One that is unbuilt is built as its match."""
    earlier = dict(_learning(source))
    found: dict[int, Pair] = {}
    places = []
    for path, layer in _learning(model):
        places.append((path, layer))
        if (match := earlier.get(path)) is None:
            continue
        _build_like(layer, match)
        pair = found.setdefault(id(layer), Pair(path, layer, match))
        if pair.yesterday is not match and internals.own_weights(layer):
            raise ValueError(f"{pair.title} is also at {path}, where `source` has another layer.")
    _require_matched(places, set(found), "`model`", "`source`")
    matched = {id(pair.yesterday) for pair in found.values()}
    _require_matched(list(earlier.items()), matched, "`source`", "`model`")
    return [p for p in found.values() if any(map(internals.own_weights, (p.today, p.yesterday)))]


def lookups(model: Any, source: Any) -> list[Pair]:
    earlier = dict(_walk(source, "model"))
    both = (Pair(path, layer, earlier.get(path)) for path, layer in _walk(model, "model"))
    return [pair for pair in both if all(isinstance(layer, _LOOKUPS) for layer in pair[1:])]


def _require_matched(
    places: list[tuple[str, Any]], matched: set[int], has: str, lacks: str
) -> None:
    for path, layer in places:
        if id(layer) not in matched and (internals.own_weights(layer) or _builds_later(layer)):
            raise ValueError(
                f"{has} has {_title(path, layer)}, for which {lacks} has no match. Both need one "
                "architecture. If a layer makes its parts in its first call, call the model first."
            )


def _title(path: str, layer: Any) -> str:
    return f"{type(layer).__name__} {layer.name!r} at {path}"


def _is_derived(layer: Any) -> bool:
    modules = [kind.__module__ for kind in type(layer).__mro__]
    return isinstance(layer, _DERIVED) or any(m.startswith(_DERIVED_MODULES) for m in modules)


def _learning(model: Any) -> Iterator[tuple[str, Any]]:
    return ((path, layer) for path, layer in _walk(model, "model") if not _is_derived(layer))


def _walk(layer: Any, path: str, above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """It looks into a layer only after giving it out, so that the caller can build it first."""
    if id(layer) in above:
        return
    yield path, layer
    for name, part in ({} if _is_derived(layer) else _parts(layer)).items():
        yield from _walk(part, f"{path}.{name}", (*above, id(layer)))


def _parts(layer: Any) -> dict[str, Any]:
    if internals.is_graph(layer):
        kinds = collections.defaultdict(list)
        for part in layer.layers:
            kinds[type(part).__name__].append(part)
        held: dict[str, Any] = dict(kinds)
    else:
        held = internals.own_attributes(layer)
    return {
        specs.name_of(where, name): part
        for name in sorted(held, key=lambda name: (name.startswith("_"), name))
        for where, part in specs.leaves(held[name]).items()
        if isinstance(part, keras.layers.Layer)
    }


def _builds_later(layer: Any) -> bool:
    """Whether it has a `build` of its own that has not run yet, and may make weights."""
    stock = (keras.layers.Layer, keras.Model, keras.Sequential)
    return not layer.built and all(type(layer).build is not kind.build for kind in stock)


def _build_like(layer: Any, match: Any) -> None:
    if not (_builds_later(layer) and type(layer) is type(match) and match.weights):
        return
    # Keras 3's tables need no shape, and may have been built without one.
    is_table = isinstance(layer, keras.layers.Embedding)
    if config := {"input_shape": (None,)} if is_table else match.get_build_config():
        layer.build_from_config(config)
        layer.built = True
