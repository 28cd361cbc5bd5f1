"""The exact search as a layer."""

import dataclasses
import math
from typing import Any

from numpy.typing import ArrayLike, NDArray

from tfrs_logq import _arguments
from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks
from tfrs_logq._core import search
from tfrs_logq._core.batch import KeyLists
from tfrs_logq._frameworks import Array, Size, context, map_arrays, training, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._inputs.candidates import IndexSizes, IndexWeights, LaidOut, lay_out
from tfrs_logq._keras import base
from tfrs_logq._keras.platform import keras, require_tensorflow


@base.registered
class TopK(base.Layer):
    """Finds each query's k best candidates by dot product, exactly, without holding all scores.

    Ties go to the earlier candidate. The layer keeps a copy of its arguments as weights, which
    training does not change.

    >>> import numpy as np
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
        if isinstance(candidate_embeddings, LaidOut):
            sizes, values = candidate_embeddings
        else:
            sizes, values = lay_out(candidate_embeddings, candidate_ids, bias, self.dtype)
        self._k = _arguments.list_length("k", k, 1, sizes.num_candidates)
        self._sizes = sizes
        self._id_dtype = _id_dtype(sizes)
        if sizes.num_text_words:
            self.supports_jit = False
        self._add_weights(values)

    def _add_weights(self, values: IndexWeights | None) -> None:
        def add(name: str, dtype: str, *shape: int) -> Array:
            value = None if values is None else getattr(values, name)
            # Starting from zeros costs a copy, but Keras cuts any other initial value to 32 bits.
            is_direct = value is not None and dtype == "float32"
            start = (lambda *_, **__: xp.cast(value, dtype)) if is_direct else "zeros"
            weight = self._add_weight(name, shape, start, dtype=dtype, trainable=False)
            if value is not None and not is_direct:
                weight.assign(value.astype(dtype, copy=False))
            return weight

        # Prefer int64, because TensorFlow keeps int32 variables off the GPU.
        sizes, integers = self._sizes, _widest_integers()
        count, num_words = sizes.num_candidates, sizes.num_text_words
        num_columns, has_copies = search.padded_size(count), sizes.num_vectors < count
        self._vectors = add(
            "vectors", self.dtype, search.padded_size(sizes.num_vectors), sizes.width
        )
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
        checks, weights = Checks(), self._stored()
        no_id = _no_id(weights)
        queries = self._queries(checks, query_embeddings)
        num_queries, excluded = xp.size(queries), None
        if exclude_ids is not None:
            kind = "candidate_ids", xp.full([0], no_id, self._id_dtype)
            excluded = id_arguments.exclusions(checks, exclude_ids, num_queries, kind)
        allowed = None if eligible is None else self._flags(checks, eligible, num_queries)
        queries, excluded, allowed = checks.after((queries, excluded, allowed))

        if allowed is not None and xp.rank(allowed) == 1:
            bias = xp.where(xp.pad(allowed, xp.size(weights.bias), False), weights.bias, -math.inf)
            weights, allowed = weights._replace(bias=bias), None
        settings = {"k": self._k, "tiled": not context.lacks_sizes(queries)}
        with xp.no_autocast(queries):
            scores, ids = training.answer(_best, weights, (queries, allowed), excluded, **settings)
        return checks.or_nan(scores), checks.or_else(ids, no_id)

    def _queries(self, checks: Checks, value: Array) -> Array:
        name, width = "query_embeddings", self._sizes.width
        queries = check.ranked(name, value, (2,), "[B, D]")
        message = f"`{name}` has width {{}}, but the candidates have width {width}."
        checks.require(xp.equal(xp.size(queries, 1), width), message, xp.size(queries, 1))
        return xp.stop_gradient(xp.cast(queries, self.dtype))

    def _flags(self, checks: Checks, eligible: Array, num_queries: Size) -> Array:
        flags = check.ranked("eligible", eligible, (1, 2), "[N] or [B, N]")
        checks.same_size("eligible", xp.size(flags, -1), "candidates", self._sizes.num_candidates)
        if xp.rank(flags) == 2:
            message = "`eligible` has {} rows for {} queries."
            count = xp.size(flags)
            checks.require(xp.equal(count, num_queries), message, count, num_queries)
        return checks.booleans("eligible", flags)

    def _candidates(self) -> tuple[NDArray, NDArray]:
        """The [N, D] vectors and the [N] ids, on the host. String ids are bytes."""
        weights, count = self._stored(), self._sizes.num_candidates
        vectors, ids = xp.to_numpy(weights.vectors), xp.to_numpy(_ids_at(weights, xp.arange(count)))
        rows = slice(count) if weights.vector_of is None else xp.to_numpy(weights.vector_of)[:count]
        return vectors[rows], ids if ids.dtype == object else ids.astype("int64")

    def _stored(self) -> IndexWeights:
        variables = IndexWeights(*(getattr(self, f"_{name}") for name in IndexWeights._fields))
        return map_arrays(xp.asarray, variables)

    def compute_output_spec(
        self, query_embeddings: Array, exclude_ids: object = None, eligible: object = None
    ) -> tuple[Array, Array]:
        """Keras 3 would otherwise run `call` on made-up sizes."""
        shape = (query_embeddings.shape[0], self._k)
        return keras.KerasTensor(shape, self.dtype), keras.KerasTensor(shape, self._id_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k": self._k, "layout": dataclasses.asdict(self._sizes)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TopK":
        config = dict(config)
        return cls(LaidOut(IndexSizes(**config.pop("layout"))), **config)


def _best(
    weights: IndexWeights,
    per_query: tuple[Array, ...],
    excluded: KeyLists | None,
    k: int,
    tiled: bool,
) -> tuple[Array, Array]:
    """The scores and ids that `TopK` returns for checked arguments."""
    (queries, allowed), count = per_query, xp.size(weights.sorted_keys)

    def columns_of(keys: Array) -> Array:
        """An id that is no candidate's gets the first column of padding."""
        places = xp.find(weights.sorted_keys, keys)
        rows = xp.cast(xp.take(weights.row_of_key, places), "int32")
        return xp.where(xp.equal(xp.take(weights.sorted_keys, places), keys), rows, count)

    # A query below this limit has finite scores, so the scores themselves need no check.
    is_usable = xp.expand_dims(xp.all(abs(queries) < weights.query_limit, 1), 1)
    index = search.CandidateMatrix(weights.vectors, weights.bias, weights.vector_of)
    columns = None if excluded is None else excluded.mapped(columns_of, count)
    queries = xp.where(is_usable, queries, 0)
    found = search.search(queries, index, columns, allowed, min(k, count), tiled)
    is_filled = is_usable & (found.scores > -math.inf)

    def listed(values: Array, filler: object) -> Array:
        lists = xp.where(is_filled, values, filler)
        return xp.ensure_shape(xp.pad(lists, k, filler, 1) if k > count else lists, [None, k])

    ids = _ids_at(weights, xp.where(is_filled, found.columns, 0))
    return listed(found.scores, -math.inf), listed(ids, _no_id(weights))


def _no_id(weights: IndexWeights) -> int | str:
    return search.EMPTY if weights.words is None else ""


def _ids_at(weights: IndexWeights, rows: Array) -> Array:
    if weights.words is None:
        return xp.take(weights.ids, rows)
    if context.shapes_are_fixed():
        raise ValueError(
            "`candidate_ids` holds strings, which `jit_compile=True` cannot compile. Give the "
            "layer integer ids, or compile with `jit_compile=False`."
        )
    strings = id_arguments.strings_at(weights.words, weights.ids, xp.reshape(rows, [-1]))
    return xp.reshape_like(strings, rows)


def _widest_integers() -> str:
    """int32 on JAX without x64."""
    return xp.dtype(xp.cast(xp.arange(0), "int64"))


def _id_dtype(sizes: IndexSizes) -> str:
    if sizes.num_text_words:
        require_tensorflow("TopK with string ids", "Give it integer ids.")
        return "string"
    if sizes.has_wide_ids:
        # Where `predict` cuts `exclude_ids`, it does so before the layer could notice.
        framework.require_room("exclude_ids", "int32", "`candidate_ids`")
    return _widest_integers()
