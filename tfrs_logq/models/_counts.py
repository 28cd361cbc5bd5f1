"""The item ids of the training rows, counted for `frequency="auto"`."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrs_logq._frameworks import variables
from tfrs_logq._frequency import counting
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest, training
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import _batches

_INFINITE_CARDINALITY = -1


def empty_frequency() -> ItemFrequency:
    frequency = ItemFrequency(name="item_counts")
    # These are the training rows' own counts, so equal ones are no slip.
    frequency._may_be_flat = True
    return frequency


def total(frequency: Any) -> float:
    """How many rows a table has counted."""
    return 0.0 if frequency is None else float(variables.to_numpy(frequency._total))


def fill(frequency: ItemFrequency, item_ids: np.ndarray, counts: np.ndarray) -> None:
    frequency.load_own_variables(counting.as_state("y", counting.from_counts(item_ids, counts)))


def count_into(frequency: Any, batches: Iterable[np.ndarray]) -> None:
    parts = training.from_all_processes(counting.count_batches(batches, "y"))
    if not (parts := [part for part in parts if len(part.ids)]):
        raise ValueError("`y` must hold at least one item id that is not padding, got none.")
    frequency.load_own_variables(counting.as_state("y", counting.merged(parts)))


def require_readable(dataset: Any, message: str) -> None:
    """Before anything is read, since that may use the data up. `message` takes what it is."""
    if isinstance(dataset, Iterator):
        raise ValueError(message.format("a generator, which can be read only once"))
    if hasattr(dataset, "element_spec") and not hasattr(dataset, "map"):
        raise ValueError(message.format("a dataset that is already distributed"))
    if not isinstance(dataset, Iterable | keras.utils.Sequence):
        raise ValueError(message.format(f"a {type(dataset).__name__}"))
    is_endless = getattr(dataset, "cardinality", int)() == _INFINITE_CARDINALITY
    if is_endless or getattr(dataset, "num_batches", 0) is None:
        raise ValueError(message.format("a dataset that has no end"))


def one_pass(dataset: Any, num_steps: int | None, message: str) -> Iterator[tuple[Nest, Any]]:
    """Its batches. One of unknown length may be endless, so it stops where `fit` will."""
    is_sized = dataset.cardinality() >= 0 if hasattr(dataset, "cardinality") else _has_len(dataset)
    yield from itertools.islice(_batches.pairs(dataset), None if is_sized else num_steps)
    if not is_sized and next(_batches.pairs(dataset), None) is None:
        raise ValueError(message.format("a dataset that is empty, or can be read only once"))


def _has_len(dataset: Any) -> bool:
    try:
        return len(dataset) >= 0
    except TypeError:
        return False
