"""Keras saves an adapted vocabulary as lines of text, which loses "" and splits at a line end."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tfrs_logq._keras import internals
from tfrs_logq._keras.platform import keras


@contextlib.contextmanager
def saved_exactly(model: Any) -> Iterator[None]:
    """In this block, such a vocabulary goes into the layer's config, as if it had been given."""
    lookups = [layer for layer in internals.layers_of(model) if _would_change(layer)]
    try:
        for lookup in lookups:
            internals.declare_vocabulary(lookup, list(map(str, lookup.get_vocabulary())))
        yield
    finally:
        for lookup in lookups:
            internals.declare_vocabulary(lookup, None)


def _would_change(layer: Any) -> bool:
    if not isinstance(layer, keras.layers.StringLookup) or layer.input_vocabulary is not None:
        return False
    words = layer.get_vocabulary(include_special_tokens=False)
    return any(word.splitlines() != [word] for word in words)
