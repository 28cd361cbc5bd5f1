"""Reading arrays or a dataset in batches, outside Keras's own loops."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq._frameworks import ids, xp
from tfrs_logq._keras import specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest
from tfrs_logq.models import _data


def are_arrays(x: Any) -> bool:
    return all(hasattr(leaf, "shape") for leaf in specs.leaves(x).values())


def num_rows(x: Nest) -> int:
    counts = {tuple(leaf.shape)[:1] for leaf in specs.leaves(x).values()}
    # In a graph, some inputs may not know their number of rows.
    if not counts or () in counts or len(counts - {(None,)}) > 1:
        shapes = specs.mapped(lambda leaf: tuple(leaf.shape), x)
        raise ValueError(f"The data must be arrays with one number of rows, got shapes {shapes}.")
    return counts.pop()[0]


def rows(x: Nest, start: int, stop: int) -> Nest:
    is_whole = start == 0 and stop >= num_rows(x)
    return x if is_whole else specs.mapped(lambda leaf: leaf[start:stop], x)


def pairs(dataset: Any) -> Iterator[tuple[Nest, Any]]:
    """The `x` and `y` of each batch of a dataset, a loader or a generator."""
    if isinstance(dataset, keras.utils.Sequence):
        count = getattr(dataset, "num_batches", None) if hasattr(keras, "ops") else len(dataset)
        dataset = map(dataset.__getitem__, itertools.count() if count is None else range(count))
    for batch in dataset:
        x, y, _ = keras.utils.unpack_x_y_sample_weight(batch)
        yield _own_arrays("x", x), _own_arrays("y", y)


def _own_arrays(name: str, data: Any) -> Nest:
    """A loader may be another framework's."""
    data = _data.prepared(name, data)
    return specs.mapped(lambda leaf: leaf if xp.is_array(leaf) else np.asarray(leaf), data)


def inputs(x: Any, batch_size: int, name: str = "x") -> Iterator[Nest]:
    x, size = _data.prepared(name, x), _arguments.integer("batch_size", batch_size)
    if not are_arrays(x):
        return (batch for batch, _ in pairs(x))
    if any(map(_data.is_sparse, specs.leaves(x).values())):
        return iter([x])
    return (rows(x, start, start + size) for start in range(0, num_rows(x) or 1, size))


def peeked(x: Any, y: Any) -> tuple[Any, tuple[Nest, Any] | None]:
    """`x`, still whole, and an `(x, y)` that shows a batch's shapes and dtypes, if any does."""
    if are_arrays(x):
        return x, (x, y)
    if hasattr(x, "element_spec"):
        spec = x.element_spec
        pair = spec[:2] if isinstance(spec, tuple) and len(spec) > 1 else (spec, None)
        return x, pair if all(hasattr(s, "dtype") for s in specs.leaves(pair).values()) else None
    if isinstance(x, Iterator):
        first = list(itertools.islice(x, 1))
        return (batch for batch in itertools.chain(first, x)), next(pairs(first), None)
    return x, next(pairs(x), None) if isinstance(x, Iterable | keras.utils.Sequence) else None


def on_host(outputs: Nest) -> Nest:
    return specs.mapped(lambda part: part if ids.is_ragged(part) else xp.to_numpy(part), outputs)


def joined(batches: list[Nest]) -> Nest:
    if not batches:
        raise ValueError("`x` must hold at least one batch, got none.")
    leaves = [specs.leaves(batch) for batch in batches]

    def join(path: specs.Path, first: Any) -> Any:
        parts = [each[path] for each in leaves]
        return xp.concat(parts, 0) if ids.is_ragged(first) else np.concatenate(parts)

    return specs.mapped_with_paths(join, batches[0])
