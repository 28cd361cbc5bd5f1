"""The queries on which the converted tower must equal the live one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._frameworks import xp
from tfrs_logq._keras import specs
from tfrs_logq._served.inputs import Input
from tfrs_logq.models import _batches, _data
from tfrs_logq.models._export.inputs import TowerInputs

_MOST_EXAMPLES = 1024


def with_vectors(
    queries: Any, tower_inputs: TowerInputs, example: Any
) -> tuple[list[NDArray], NDArray]:
    """An array for each input, and the live vectors. Five made-up queries come first."""
    real = None if example is None else _from_example(tower_inputs, example)
    arrays = _made_up(tower_inputs, real)
    count = len(arrays[0])
    if real is not None:
        arrays = [np.concatenate(pair) for pair in zip(arrays, real, strict=True)]
    vectors = xp.to_numpy(queries(tower_inputs.packed([xp.asarray(array) for array in arrays])))
    # A real row may be nothing but padding, which a server answers without the tower.
    is_kept = (np.arange(len(vectors)) < count) | np.isfinite(vectors).all(1)
    return [array[is_kept] for array in arrays], vectors[is_kept]


def _leader(inputs: list[Input], one: Input) -> Input:
    return one if one.follows is None else inputs[one.follows]


def _filler(one: Input) -> Any:
    return one.padding if one.follows is None else one.fill


def _from_example(tower_inputs: TowerInputs, example: Any) -> list[NDArray]:
    """Its rows, with each list cut or padded to the length that is served."""
    inputs, given = tower_inputs.inputs, specs.leaves(_data.prepared("example", example))
    is_whole = set(given) == {tuple(one.path) for one in inputs} and _batches.are_arrays(given)
    if not is_whole or not (count := _batches.num_rows(given)):
        names = ", ".join(one.name for one in inputs)
        raise ValueError(f"`example` must be a batch like `x` in `fit`, with rows of {names}.")
    arrays = []
    for one in inputs:
        rows = np.asarray(_data.values(given[tuple(one.path)][:: -(-count // _MOST_EXAMPLES)]))
        if (leader := _leader(inputs, one)).is_list and rows.ndim > 1:
            order = slice(None, None, -1 if leader.pads_before else 1)
            served = np.full((len(rows), one.shape[0], *rows.shape[2:]), _filler(one), one.dtype)
            served[:, : rows.shape[1]] = rows[:, order][:, : one.shape[0]]
            rows = served[:, order]
        if list(rows.shape[1:]) != one.shape:
            raise ValueError(
                f"In `example`, {one.name} must have shape {(None, *one.shape)}, got {rows.shape}."
            )
        arrays.append(rows.astype(one.dtype, order="C"))
    return arrays


def _made_up(tower_inputs: TowerInputs, real: list[NDArray] | None) -> list[NDArray]:
    """The shortest and the longest lists, laid out as a server does, over both ends of a table."""
    inputs, random, arrays = tower_inputs.inputs, np.random.default_rng(0), []
    longest = max([one.shape[0] for one in inputs if one.is_list], default=1)
    lengths = np.c_[[1, longest, (longest + 1) // 2, longest, 1]]
    for number, one in enumerate(inputs):
        if number in tower_inputs.ids:
            count = len(tower_inputs.ids[number])
            values = np.array([count - 1, 0, *random.integers(count, size=29)])
            values = values[values != one.padding]
        elif real is None:
            raise ValueError(
                f"`{one.name}` holds no ids, so the export needs real values to check the "
                "converted tower on. Pass a batch of training inputs as `example`."
            )
        else:
            values = real[number]
        values = np.resize(values, [len(lengths), *one.shape])
        if (leader := _leader(inputs, one)).is_list:
            values[np.arange(one.shape[0]) >= lengths] = _filler(one)
            values = values[:, ::-1] if leader.pads_before else values
        arrays.append(values.astype(one.dtype, order="C"))
    return arrays
