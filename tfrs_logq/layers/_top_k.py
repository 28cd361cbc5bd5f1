"""The exact search as a layer."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments
from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._core import search
from tfrs_logq._frameworks import Array, Size, context, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._keras import base
from tfrs_logq._keras.platform import keras, require_tensorflow
from tfrs_logq.evaluation import _copies
from tfrs_logq.layers import _index


@dataclasses.dataclass(frozen=True)
class _Layout:
    """What a config must say for the weights to be made, and then loaded."""

    num_candidates: int
    num_vectors: int
    width: int
    has_wide_ids: bool
    num_text_words: int  # 0 for integer ids


class _Weights(NamedTuple):
    """In the order in which they are saved."""

    vectors: Array
    bias: Array
    vector_of: Array | None
    query_limit: Array  # A query with no entry this large has finite scores.
    sorted_keys: Array
    row_of_key: Array
    # Integer ids. For strings, where each starts in the bytes of `words`, and where the last ends.
    ids: Array
    words: Array | None


@base.registered
class TopK(base.Layer):
    """Finds each query's k best candidates by dot product, exactly, without holding all scores.

    Ties go to the earlier candidate. The layer keeps a copy of its arguments as weights, which
    training does not change.

    >>> layer = TopK([[3.0], [1.0], [2.0]], candidate_ids=[10, 20, 30], k=3)
    >>> scores, ids = layer([[1.0]], exclude_ids=[[10]])
    >>> np.asarray(scores).tolist(), np.asarray(ids).tolist()
    ([[2.0, 1.0, -inf]], [[30, 20, -1]])

    Args:
        candidate_embeddings: [N, D] finite numbers, one row for each item.
        candidate_ids: [N] distinct integers, by default the rows. Strings, and integers beyond 32
            bits, need TensorFlow.
        k: The length of each list. It may exceed N.
        bias: [N] finite numbers that are added to the dot products.
    """

    def __init__(
        self,
        candidate_embeddings: Any,
        candidate_ids: ArrayLike | None = None,
        k: int = 10,
        *,
        bias: ArrayLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(candidate_embeddings, _Layout):
            layout, values = candidate_embeddings, None
        else:
            layout, values = _prepare(candidate_embeddings, candidate_ids, bias, self.dtype)
        self._k = _arguments.list_length("k", k, 1, layout.num_candidates)
        self._layout = layout
        self._id_dtype = _id_dtype(layout)
        if layout.num_text_words:
            self.supports_jit = False
        self._add_weights()
        if values is not None:
            self.set_weights([value for value in values if value is not None])

    def _add_weights(self) -> None:
        def add(name: str, dtype: str, *shape: int) -> Array:
            return self.add_weight(
                name=name, shape=shape, dtype=dtype, initializer="zeros", trainable=False
            )

        # No int32 where there is a choice: TensorFlow keeps such variables off the GPU.
        layout, integers = self._layout, _widest_integers()
        count, num_words = layout.num_candidates, layout.num_text_words
        num_columns, has_copies = search.padded_size(count), layout.num_vectors < count
        with base.name_scope(base.variable_scope(self.name)):
            num_vectors = search.padded_size(layout.num_vectors)
            self._vectors = add("vectors", self.dtype, num_vectors, layout.width)
            self._bias = add("bias", self.dtype, num_columns)
            self._vector_of = add("vector_of", integers, num_columns) if has_copies else None
            self._query_limit = add("query_limit", self.dtype)
            self._sorted_keys = add("sorted_keys", integers, count)
            self._row_of_key = add("row_of_key", integers, count)
            self._ids = add("ids", integers, count + 1 if num_words else count)
            self._words = add("words", integers, num_words) if num_words else None

    @xp.plain_python
    def call(
        self,
        query_embeddings: Array,
        exclude_ids: Array | None = None,
        eligible: Array | None = None,
    ) -> tuple[Array, Array]:
        """Returns `(scores, ids)`, both [B, k], best first. No gradient flows through them.

        A slot that cannot be filled has the score -inf and the id -1, or "". So has every slot of
        a query that holds a NaN, or a number so large that a score could overflow.

        Args:
            query_embeddings: [B, D].
            exclude_ids: [B, L], dense or ragged: ids that this query is never given. One that is no
                candidate's does nothing, so any such id can pad a list.
            eligible: [N] or [B, N] booleans: the candidates that may be returned.
        """
        checks, count = Checks(), self._layout.num_candidates
        queries = self._queries(checks, query_embeddings)
        num_queries = xp.size(queries)
        excluded = None if exclude_ids is None else self._rows(checks, exclude_ids, num_queries)
        allowed = None if eligible is None else self._flags(checks, eligible, num_queries)
        queries, excluded, allowed = checks.after((queries, excluded, allowed))

        bias = xp.asarray(self._bias)
        if allowed is not None and xp.rank(allowed) == 1:
            bias, allowed = xp.where(xp.pad(allowed, xp.size(bias), False), bias, -math.inf), None
        vector_of = None if self._vector_of is None else xp.asarray(self._vector_of)
        catalogue = search.Catalogue(xp.asarray(self._vectors), bias, vector_of)
        # One test of each query saves one of each score.
        is_usable = xp.expand_dims(xp.all(abs(queries) < xp.asarray(self._query_limit), 1), 1)
        queries = xp.where(is_usable, queries, 0)
        depth, tiled = min(self._k, count), not context.lacks_sizes(queries)
        with xp.no_autocast(queries):
            found = search.search(queries, catalogue, excluded, allowed, depth, tiled=tiled)

        is_filled = checks.or_else(is_usable & (found.scores > -math.inf), False)
        scores = checks.or_nan(xp.where(is_filled, found.scores, -math.inf))
        ids = self._ids_at(xp.where(is_filled, found.columns, 0))
        no_id = "" if self._layout.num_text_words else search.EMPTY
        return self._listed(scores, -math.inf), self._listed(xp.where(is_filled, ids, no_id), no_id)

    def _queries(self, checks: Checks, value: Array) -> Array:
        name, width = "query_embeddings", self._layout.width
        queries = check.ranked(name, value, (2,), "[B, D]")
        message = f"`{name}` has width {{}}, but the candidates have width {width}."
        checks.require(xp.equal(xp.size(queries, 1), width), message, xp.size(queries, 1))
        return xp.stop_gradient(xp.cast(queries, self.dtype))

    def _rows(self, checks: Checks, exclude_ids: Array, num_queries: Size) -> Array:
        """[B, L]: each id's candidate, or the first column of padding."""
        kind = xp.full([0], "" if self._layout.num_text_words else 0, self._id_dtype)
        lists = id_arguments.exclusions(checks, exclude_ids, num_queries, ("candidate_ids", kind))
        keys, nowhere = xp.asarray(self._sorted_keys), self._layout.num_candidates

        def rows_of(wanted: Array) -> Array:
            places = xp.find(keys, wanted)
            rows = xp.cast(xp.take(xp.asarray(self._row_of_key), places), "int32")
            return xp.where(xp.equal(xp.take(keys, places), wanted), rows, nowhere)

        return lists.mapped(rows_of, nowhere)

    def _flags(self, checks: Checks, eligible: Array, num_queries: Size) -> Array:
        flags = check.ranked("eligible", eligible, (1, 2), "[N] or [B, N]")
        checks.same_size("eligible", xp.size(flags, -1), "candidates", self._layout.num_candidates)
        if xp.rank(flags) == 2:
            message = "`eligible` has {} rows for {} queries."
            count = xp.size(flags)
            checks.require(xp.equal(count, num_queries), message, count, num_queries)
        if xp.dtype(flags) != "bool":
            message = "`eligible` must hold booleans, or 0 and 1; got other numbers."
            checks.require(xp.all(xp.equal(flags, 0) | xp.equal(flags, 1)), message)
        return xp.cast(flags, "bool")

    def _ids_at(self, rows: Array) -> Array:
        ids = xp.asarray(self._ids)
        if self._words is None:
            return xp.take(ids, rows)
        if context.shapes_are_fixed():
            raise ValueError(
                "`candidate_ids` holds strings, which `jit_compile=True` cannot compile. Give the "
                "layer integer ids, or compile with `jit_compile=False`."
            )
        flat = xp.reshape(rows, [-1])
        starts, ends = xp.take(ids, flat), xp.take(ids, flat + 1)
        strings = framework.unpack_strings(xp.asarray(self._words), starts, ends - starts)
        return xp.reshape_like(strings, rows)

    def _listed(self, lists: Array, filler: object) -> Array:
        if self._k > self._layout.num_candidates:
            lists = xp.pad(lists, self._k, filler, 1)
        return xp.ensure_shape(lists, [None, self._k])

    def compute_output_spec(
        self, query_embeddings: Array, exclude_ids: object = None, eligible: object = None
    ) -> tuple[Array, Array]:
        """Keras 3 would otherwise run `call` on made-up sizes."""
        shape = (query_embeddings.shape[0], self._k)
        return keras.KerasTensor(shape, self.dtype), keras.KerasTensor(shape, self._id_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k": self._k, "layout": dataclasses.asdict(self._layout)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TopK":
        config = dict(config)
        return cls(_Layout(**config.pop("layout")), **config)


def _widest_integers() -> str:
    """int32 on JAX without x64."""
    return xp.dtype(xp.cast(xp.arange(0), "int64"))


def _id_dtype(layout: _Layout) -> str:
    if layout.num_text_words:
        require_tensorflow("TopK with string ids", "Give it integer ids.")
        return "string"
    if layout.has_wide_ids and xp.NAME != "tensorflow":
        # `predict` cuts `exclude_ids` before the layer sees them, and no trace of it is left.
        raise ValueError(
            f"`candidate_ids` holds ids beyond 32 bits, which Keras cuts on {xp.NAME!r}. Leave it "
            "out, and look the ids up from the rows that the layer then returns."
        )
    return _widest_integers()


def _prepare(
    embeddings: ArrayLike, candidate_ids: ArrayLike | None, bias: ArrayLike | None, dtype: str
) -> tuple[_Layout, _Weights]:
    name = "candidate_embeddings"
    vectors = _arguments.finite(name, _arguments.matrix(name, embeddings), dtype)
    count, width = vectors.shape
    offsets = _arguments.one_each(
        "bias", np.zeros(count) if bias is None else bias, count, "candidate", dtype
    )
    ids = np.arange(count) if candidate_ids is None else _as_ids(candidate_ids, count)

    keys = framework.host_keys(ids)
    order = np.argsort(keys)
    repeated = order[1:][keys[order[1:]] == keys[order[:-1]]]
    if len(repeated):
        raise ValueError(
            f"`candidate_ids` must list each item once, got {ids[repeated].tolist()[0]!r} again. "
            "Pass the catalogue, not the log."
        )
    words, is_wide = None, False
    if ids.dtype == object:
        texts: list[Any] = ids.tolist()
        joined = b"".join(texts)
        words = np.frombuffer(joined + bytes(-len(joined) % 8), np.int64)
        ids = np.cumsum([0, *map(len, texts)])
    else:
        ids, is_wide = keys, bool((keys != keys.astype(np.int32)).any())

    distinct, vector_of = np.unique(_copies.first_copies(vectors), return_inverse=True)
    shared = (vectors[distinct], vector_of) if len(distinct) < count else (vectors, None)
    catalogue = _index.padded(shared[0], offsets, shared[1])
    limit = np.asarray(_index.query_limit(vectors, offsets), dtype)
    layout = _Layout(count, len(distinct), width, is_wide, 0 if words is None else len(words))
    return layout, _Weights(*catalogue, limit, keys[order], order, ids, words)


def _as_ids(value: ArrayLike, count: int) -> NDArray:
    ids = framework.to_host("candidate_ids", value)
    if ids.shape != (count,) or ids.dtype.kind not in "iuO":
        raise ValueError(
            f"`candidate_ids` must be {count} integers or strings, one for each row of "
            f"`candidate_embeddings`, got {ids.dtype} of shape {ids.shape}."
        )
    reserved = b"" if ids.dtype == object else search.EMPTY
    if (ids == reserved).any():
        raise ValueError(f"`candidate_ids` must not hold {reserved!r}, which marks an empty slot.")
    return ids
