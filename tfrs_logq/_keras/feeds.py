"""Which of a tower's inputs go straight into which table, as its row numbers."""

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tfrs_logq._keras import internals, specs, tables
from tfrs_logq._keras.platform import IS_KERAS_3, keras
from tfrs_logq._keras.specs import Nest, Path

_WATCHING = threading.RLock()


class Feed(NamedTuple):
    path: Path  # where the input stands in the tower's `x`
    table: Any  # an `Embedding` or an `IdEmbedding`
    dtype: str  # in which the table gets it, after any cast by a `keras.Input`

    @property
    def num_rows(self) -> int:
        return self.table.embeddings.shape[0] if self.knows_ids else self.table.input_dim

    @property
    def knows_ids(self) -> bool:
        return is_id_embedding(self.table)

    @property
    def padding_id(self) -> int | None:
        """The number that the table itself masks."""
        return self.num_rows if self.knows_ids else 0 if self.table.mask_zero else None


@dataclasses.dataclass(frozen=True)
class _Input:
    spec: specs.Spec
    path: Path | None  # None for a tensor that the tower has computed


def is_id_embedding(layer: Any) -> bool:
    return tables.is_table(vars(layer).get("embeddings"))


def has_own_ids(layer: Any) -> bool:
    return is_id_embedding(layer) and layer._has_own_ids


def own_ids(layer: Any) -> Any:
    """The id of each of a table's rows, or None if it has only their numbers."""
    return layer.ids if has_own_ids(layer) else None


def _is_table(layer: Any) -> bool:
    # A subclass with a `call` of its own may hash its ids first.
    return type(layer).call is keras.layers.Embedding.call or is_id_embedding(layer)


def find(tower: Any, inputs: Nest) -> list[Feed]:
    """For a built tower, and the `specs.Spec` of each of its inputs."""
    given = specs.mapped_with_paths(lambda path, spec: _Input(spec, path), inputs)
    return list(dict.fromkeys(_feeds(tower, given)))


def _feeds(layer: Any, x: Nest) -> Iterator[Feed]:
    is_reached = any(leaf.path is not None for leaf in specs.leaves(x).values())
    if not is_reached or not any(map(_is_table, internals.layers_of(layer))):
        return
    if _is_table(layer):
        if isinstance(x, _Input) and x.path is not None:
            yield Feed(x.path, layer, x.spec.dtype)
        return
    if type(layer).call is keras.Sequential.call:
        first, declared = layer.layers[0], getattr(layer, "inputs", None)
        if isinstance(x, _Input) and (declared or IS_KERAS_3):
            # Without an `Input`, Keras 3 casts to the floats that the first layer computes in.
            x = _cast(x, specs.of(declared[0]).dtype if declared else first.compute_dtype)
        calls = [(first, x)]
    elif internals.is_functional(layer):
        calls = _calls_in_graph(layer, x)
    else:
        calls = _calls_in_trace(layer, x)
    for part, argument in calls:
        yield from _feeds(part, argument)


def _cast(given: _Input, dtype: str) -> _Input:
    return _Input(dataclasses.replace(given.spec, dtype=dtype), given.path)


def _calls_in_graph(model: Any, x: Nest) -> list[tuple[Any, Nest]]:
    declared = model.input
    if isinstance(x, Mapping):
        named = declared if isinstance(declared, Mapping) else {t.name: t for t in model.inputs}
        given = specs.leaves(x)
        pairs = [(given[path], t) for path, t in specs.leaves(named).items() if path in given]
    else:
        pairs = list(zip(specs.leaves(x).values(), model.inputs, strict=False))
    known = {id(tensor): _cast(leaf, specs.of(tensor).dtype) for leaf, tensor in pairs}
    calls = internals.calls_on_inputs(model)
    return [(layer, _labelled(given, known)) for layer, given in calls if layer in model.layers]


def _calls_in_trace(layer: Any, x: Nest) -> list[tuple[Any, Nest]]:
    """A subclass has no graph, so its parts are watched while it runs on placeholders."""
    known: dict[int, _Input] = {}
    calls: list[tuple[Any, Nest]] = []
    thread, given = threading.get_ident(), specs.leaves(x)

    def watched(part: Any) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() == thread:
                calls.append((part, _labelled([*args, *kwargs.values()][0], known)))
            return original(*args, **kwargs)

        original = part.call
        return call

    def run(tensors: Nest) -> None:
        known.update({id(tensor): given[path] for path, tensor in specs.leaves(tensors).items()})
        layer(tensors, training=False)

    # A tower that fails here fails again, and says why, in its first real call.
    with _WATCHING, warnings.catch_warnings(), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        with internals.replacing_calls(internals.layers_of(layer)[1:], watched):
            specs.dry_run(run, specs.mapped(lambda leaf: leaf.spec, x))
    return calls


def _labelled(argument: Nest, known: dict[int, _Input]) -> Nest:
    def label(tensor: Any) -> _Input | None:
        is_tensor = hasattr(tensor, "dtype") and hasattr(tensor, "shape")
        return known.get(id(tensor), _Input(specs.of(tensor), None)) if is_tensor else None

    return specs.mapped(label, argument)
