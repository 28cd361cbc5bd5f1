"""Converts a query tower to ONNX, and checks the result against the live tower."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._frameworks import Array, xp
from tfrs_logq._frameworks import onnx as framework
from tfrs_logq._frameworks.common.onnx import Job
from tfrs_logq._keras import feeds, internals
from tfrs_logq._served.tower import Tower, input_names
from tfrs_logq.models._export import trial_queries
from tfrs_logq.models._export.inputs import TowerInputs

_ROWS_AT_ONCE = 2**18
# Relative to a vector's largest entry. A GPU's float32 products have only about three digits.
_TOLERANCE, _HALF_TOLERANCE = 5e-3, 5e-2


def convert(queries: Any, tower_inputs: TowerInputs, example: Any) -> tuple[bytes, list[NDArray]]:
    """The graph, and the tables that it takes after the tower's own inputs."""
    batch, expected = trial_queries.with_vectors(queries, tower_inputs, example)
    layers = internals.layers_of(queries.tower)
    fed = [feed.table for feed in tower_inputs.feeds.values()]
    table_layers = [layer for layer in layers if feeds.is_id_embedding(layer) or layer in fed]
    tables = [_outputs_of(layer) for layer in table_layers]
    function = _with_tables_as_inputs(queries, tower_inputs, table_layers)
    is_half = any("16" in str(layer.compute_dtype) for layer in layers)
    names, failures = input_names(len(batch), len(tables)), []
    # A tower that some converter can trace for only one batch size is run one query at a time.
    for takes_batches, converter in itertools.product((True, False), framework.CONVERTERS):
        examples = [array[2:4] if takes_batches else array[2:3] for array in batch]
        named = dict(zip(names, [*examples, *tables], strict=True))
        job = Job(function, queries, named, names[: len(batch)] if takes_batches else [])
        try:
            tower = Tower(graph := converter(job), len(batch), tables)
            _check(tower, batch, expected, _HALF_TOLERANCE if is_half else _TOLERANCE)
            return graph, tables
        except Exception as error:  # The converters have no kind of error of their own.
            failures.append(error)
    raise ValueError(
        f"The query tower could not be exported to ONNX, so nothing was written. {failures[0]}"
    ) from failures[0]


def _outputs_of(layer: Any) -> NDArray:
    """What a table gives for each row number, with any features and normalisation worked in."""
    count = layer.embeddings.shape[0] + feeds.is_id_embedding(layer)  # It has a row of padding.
    outputs = np.empty((count, layer.embeddings.shape[1]), np.result_type(layer.dtype, "float32"))
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, count), dtype=np.int32)
        outputs[start : start + len(rows)] = xp.to_numpy(layer(xp.asarray(rows)))
    return outputs


def _with_tables_as_inputs(
    queries: Any, tower_inputs: TowerInputs, layers: list[Any]
) -> Callable[..., Array]:
    thread, count = threading.get_ident(), len(tower_inputs.inputs)

    def function(*arrays: Array) -> Array:
        def lookup(layer: Any) -> Callable[..., Array]:
            def call(inputs: Array) -> Array:
                if threading.get_ident() != thread:
                    return original(inputs)
                vectors = framework.take(arrays[count + layers.index(layer)], inputs)
                return xp.cast(vectors, layer.compute_dtype)

            original = layer.call
            return call

        with internals.replacing_calls(layers, lookup), internals.without_cudnn(queries.tower):
            return queries(tower_inputs.packed(arrays))

    return function


def _check(tower: Tower, batch: list[NDArray], expected: NDArray, tolerance: float) -> None:
    """For each query alone, and for all at once."""
    each = [[array[row : row + 1] for array in batch] for row in range(len(expected))]
    for got in np.concatenate([tower([query]) for query in each]), tower(each):
        errors = abs(got - expected).max(1) if got.shape == expected.shape else np.array(np.inf)
        if not (errors <= tolerance * abs(expected).max(1)).all():
            raise ValueError(
                f"The converted tower differs from the live one by up to {errors.max():.3g}, on "
                "`example` or on the shortest and the longest input. A tower must not be random or "
                "give NaN there, nor branch on values in Python."
            )
