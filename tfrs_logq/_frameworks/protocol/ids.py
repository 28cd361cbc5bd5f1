"""Ids as users give them, and as the dense integers that the rest works with."""

from typing import Any, Protocol

import numpy as np

from tfrs_logq._frameworks.records import Array


class Ids(Protocol):
    """`name` is the argument's, for errors. Only TensorFlow has strings and ragged ids."""

    def as_array(self, name: str, value: Any) -> Array: ...

    def to_host(self, name: str, value: Any) -> np.ndarray:
        """For filling a table. Strings are bytes objects."""

    def uncut(self, name: str, data: Any) -> Any:
        """An array or a dataset that raises if `fit` would cut its integers to 32 bits."""

    def require_room(self, name: str, dtype: str, holder: str) -> None:
        """Raises if ids of `dtype`, which meet 64-bit ones, may have been cut to 32 bits."""

    def keys(self, ids: Array) -> Array:
        """An int64 for each id: an integer's value, or a string's stable 63-bit fingerprint."""

    def host_keys(self, ids: np.ndarray) -> np.ndarray: ...

    def positions(self, flags: Array) -> Array | None:
        """Where `flags` hold. None on a back end that cannot cut arrays to such a size."""

    def unique(self, ids: Array) -> tuple[Array, Array]:
        """The distinct ids, and each id's position among them. Not where shapes are fixed."""

    def host_unique(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def random_below(self, limit: Array, count: int, seed: Array, stream: Array) -> Array:
        """The same draws on every back end, so that a saved sampler goes on alike everywhere."""

    def is_ragged(self, value: object) -> bool: ...

    def maybe_ragged(self, name: str, value: Any) -> Any:
        """`value` as it is if it is ragged or dense; a sparse tensor or uneven lists as ragged."""

    def dense_index(self, lists: Any) -> Array:
        """[N, longest]: each entry's position in `lists.values`, or their number for no entry."""

    def pack_strings(self, strings: Array, num_words: int) -> tuple[Array, Array]:
        """[N, num_words] int64 words that hold the bytes of N strings, and the [N] lengths."""

    def unpack_strings(self, words: Array, starts: Array, lengths: Array) -> Array:
        """The strings at the byte offsets `starts` of a buffer of int64 `words`."""
