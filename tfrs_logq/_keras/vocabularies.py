"""Adapted vocabularies that Keras would not load as they were.

It saves one as lines of text, which loses "" and splits a word at a line end. And it loads tf-idf
weights only after the model has been built, for which the layer already needs them.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrs_logq._keras import internals
from tfrs_logq._keras.platform import keras


@contextlib.contextmanager
def saved_exactly(model: Any) -> Iterator[None]:
    """In this block, such a vocabulary goes into the layer's config, as if it had been given."""
    lookups = [layer for layer in internals.layers_of(model) if _would_change(layer)]
    try:
        for lookup in lookups:
            words = [w.item() if isinstance(w, np.generic) else w for w in lookup.get_vocabulary()]
            internals.declare_vocabulary(lookup, words)
        yield
    finally:
        for lookup in lookups:
            internals.declare_vocabulary(lookup, None)


def _would_change(layer: Any) -> bool:
    kinds = keras.layers.StringLookup, keras.layers.IntegerLookup
    if not isinstance(layer, kinds) or layer.input_vocabulary is not None:
        return False
    words = list(map(str, layer.get_vocabulary(include_special_tokens=False)))
    is_weighted = layer.output_mode == "tf_idf"
    return any(is_weighted or word.splitlines() != [word] for word in words)
