"""An export that answers requests."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _arguments, counting
from tfrs_logq._search import exact
from tfrs_logq._served import folder as served
from tfrs_logq._served.ids import is_list, listed, shown
from tfrs_logq._served.inputs import Input
from tfrs_logq._served.tower import Tower
from tfrs_logq.serving._queries import Query, Reader

# A longer batch is answered in parts, so that memory does not grow with it.
_BATCH_SIZE = 256


class Recommendations(NamedTuple):
    """Plain Python values, best first. A list is shorter than k if fewer items remain."""

    ids: list[Any]
    scores: list[float]
    is_fallback: bool  # These are the most popular items, each scored by its share of the counts.


class _Request(NamedTuple):
    """What all the queries of a call share."""

    k: int
    excluded: list[int]
    bias: NDArray | None
    exclude_seen: bool


def load(path: str | os.PathLike[str]) -> "Recommender":
    """Opens a folder that `recommender.export(path, format="onnx")` wrote.

    The result keeps answering from this export after a newer one has replaced it.
    """
    return Recommender(Path(path))


class Recommender:
    """What `load` returns. Requests change nothing in it, so any number of threads can share it."""

    def __init__(self, path: Path) -> None:
        settings, files = served.read(path)
        self._path, self.metadata = path.absolute(), settings.get("metadata", {})
        inputs = [Input(**fields) for fields in settings["inputs"]]
        tables = [files[f"table_{number}.npy"] for number in range(settings["num_tables"])]
        self._reader = Reader(inputs, files)
        self._tower = Tower(files["query_tower.onnx"], len(inputs), tables)
        self._items, self._all_vectors = self._reader.items, files["item_vectors.npy"]
        # The ascending rows that are searched, or None for all. The next arrays hold only those.
        self._among: NDArray | None = None
        self._vectors = self._all_vectors
        self._norms, self._unit_bias = files["item_norms.npy"], files["item_bias.npy"]
        self._counts, self._total = files["item_counts.npy"], settings["total_count"]
        self._popularity, self._has_copies = settings["popularity"], settings["has_copies"]
        # Under `exclude_seen`: the weights of the counts, and the bias that they give.
        self._blends: dict[bool, tuple[counting.Weights, NDArray]] = {}
        if "weights" in settings:
            arrays = (files[f"counts_{name}.npy"] for name in counting.Counts._fields)
            self._log_counts = counting.Counts(*arrays)
            for exclude_seen, kind in (True, "new_items"), (False, "with_repeats"):
                weights = counting.Weights(**settings["weights"][kind])
                self._blends[exclude_seen] = weights, counting.bias(self._log_counts, weights)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the folder again, with whatever export it has by then."""
        if self._among is None:
            return load, (self._path,)
        return Recommender.among, (load(self._path), self._items.ids(self._among))

    @property
    def num_items(self) -> int:
        """How many items it can give."""
        return len(self._vectors)

    def among(self, ids: Any) -> "Recommender":
        """The same recommender for these items alone, which saves preparing `only` in each request.

        It holds a copy of their vectors. It can also be passed as `only`.
        """
        if isinstance(ids, Recommender):
            if ids._items is not self._items or self._among is not None:
                raise ValueError("`only` must be ids, or the result of this recommender's `among`.")
            return ids
        rows = np.flatnonzero(np.bincount(np.array(self._items.known_rows("only", ids), np.intp)))
        places, is_searched = self._places(rows)
        part = object.__new__(Recommender)
        vars(part).update(vars(self), _among=rows[is_searched])
        for name in "_vectors", "_norms", "_unit_bias", "_counts":
            setattr(part, name, getattr(self, name)[places])
        part._blends = {key: (own, bias[places]) for key, (own, bias) in self._blends.items()}
        return part

    def recommend(
        self,
        x: Any,
        k: int = 10,
        *,
        exclude: Any = None,
        only: Any = None,
        exclude_seen: bool = True,
        popularity: float | None = None,
    ) -> Recommendations:
        """The k best items for one query. An unknown user or history gets the most popular ones.

        Args:
            x: A user's id, a list of item ids with the oldest first, or a dict with such entries
                and other features, as the query tower takes them. An entry of a list may itself be
                a list: a basket, whose order means nothing.
            k: The length of the list.
            exclude: Ids of items that are never given. Unknown ids do nothing.
            only: Ids of the items that may be given. By default all may be.
            exclude_seen: Whether to leave out the items of the history, and the user's items in
                the export's `seen`.
            popularity: Above 0 it leans toward the hits, and below 0 toward the long tail. By
                default it is that of the exported recommender.
        """
        shop = self if only is None else self.among(only)
        request = shop._request(k, exclude, exclude_seen, popularity)
        query = self._reader.read(x)
        scores = None if query.arrays is None else shop._products(self._embedded([query])[0])
        return shop._answer(request, query, scores, [])

    def recommend_batch(
        self,
        xs: Any,
        k: int = 10,
        *,
        exclude: Any = None,
        only: Any = None,
        exclude_seen: bool = True,
        popularity: float | None = None,
    ) -> list[Recommendations]:
        """`recommend` for each of `xs`. `exclude` is one list of ids, or one for each query."""
        if not is_list(xs) or isinstance(xs, set | frozenset):
            raise ValueError(f"`xs` must be a list with one entry for each query, got {shown(xs)}.")
        xs = list(xs)
        own: list[Any] = [[]] * len(xs)
        exclude = None if exclude is None else listed("exclude", exclude, is_ordered=False)
        if exclude and is_list(exclude[0]):
            exclude, own = [], exclude
            if len(own) != len(xs):
                raise ValueError(f"`exclude` has {len(own)} lists for {len(xs)} queries.")
        shop = self if only is None else self.among(only)
        request = shop._request(k, exclude, exclude_seen, popularity)
        answers: list[Recommendations] = []
        for start in range(0, len(xs), _BATCH_SIZE):
            part = slice(start, start + _BATCH_SIZE)
            queries = [self._reader.read(x) for x in xs[part]]
            excluded = [self._items.known_rows("exclude", ids) for ids in own[part]]
            answers += shop._answers(request, queries, excluded)
        return answers

    def similar(self, item_id: Any, k: int = 10, *, only: Any = None) -> Recommendations:
        """The k other items with the highest cosine. An unknown item gets the most popular ones."""
        shop = self if only is None else self.among(only)
        request = shop._request(k, None, False, 0)
        rows = self._items.known_rows("item_id", [item_id])
        if not rows or not (norm := np.linalg.norm(vector := self._all_vectors[rows[0]])):
            return shop._most_popular(request, rows)
        products = np.vecdot(shop._vectors, vector / norm)
        return shop._best(products / np.where(shop._norms, shop._norms, 1), request, rows)

    def _request(
        self, k: int, exclude: Any, exclude_seen: bool, popularity: float | None
    ) -> _Request:
        k, exclude_seen = _arguments.integer("k", k), _arguments.flag("exclude_seen", exclude_seen)
        if exclude_seen and exclude is None and not self._reader.knows_seen:
            raise ValueError(
                "This export cannot tell which items a user has seen. Pass them as `exclude`, "
                "export with `seen=`, or pass `exclude_seen=False` to allow them."
            )
        if popularity is None:
            popularity = self._popularity
        elif abs(_arguments.finite_number("popularity", popularity)) > 1e30:
            raise ValueError(f"`popularity` must be between -1e30 and 1e30, got {popularity!r}.")
        excluded = [] if exclude is None else self._items.known_rows("exclude", exclude)
        bias = self._blends[exclude_seen][1] if self._blends else None
        if popularity:
            dial = float(popularity) * self._unit_bias
            bias = dial if bias is None else bias + dial
        return _Request(min(k, self.num_items), excluded, bias, exclude_seen)

    def _embedded(self, queries: list[Query]) -> NDArray:
        vectors = self._tower([query.arrays for query in queries if query.arrays is not None])
        # The sum of squares also overflows before a score could.
        if not math.isfinite(np.vdot(vectors, vectors)):
            raise ValueError("The query tower gives NaN or overflows for `x`. Check its features.")
        return vectors.astype(self._vectors.dtype, copy=False)

    def _products(self, vector: NDArray) -> NDArray:
        # A matrix product is quicker, but may round identical vectors differently.
        return np.vecdot(self._vectors, vector) if self._has_copies else self._vectors @ vector

    def _answers(
        self, request: _Request, queries: list[Query], excluded: list[list[int]]
    ) -> list[Recommendations]:
        is_known = [query.arrays is not None for query in queries]
        vectors = self._embedded(queries) if any(is_known) else self._vectors[:0]
        each = exact.products(vectors, self._vectors)
        if self._has_copies:
            each = map(self._products, vectors)
        return [
            self._answer(request, query, next(each) if known else None, own)
            for query, known, own in zip(queries, is_known, excluded, strict=True)
        ]

    def _answer(
        self, request: _Request, query: Query, scores: NDArray | None, excluded: list[int]
    ) -> Recommendations:
        """`scores` are the tower's, or None for a stranger."""
        barred = request.excluded + excluded + (query.seen if request.exclude_seen else [])
        if scores is None:
            return self._most_popular(request, barred)
        if request.bias is not None:
            scores += request.bias
        if self._blends:
            self._add_counts(scores, request, query)
        return self._best(scores, request, barred)

    def _add_counts(self, scores: NDArray, request: _Request, query: Query) -> None:
        ages = np.arange(len(query.seen))[::-1] if query.ages is None else query.ages
        weights, _ = self._blends[request.exclude_seen]
        history = counting.History(np.array(query.seen), ages)
        rows, amounts = counting.additions(self._log_counts, weights, history)
        places, is_searched = self._places(rows)
        np.add.at(scores, places, amounts[is_searched])

    def _most_popular(self, request: _Request, barred: list[int]) -> Recommendations:
        shares = self._counts / self._total
        return self._best(shares, request, barred)._replace(is_fallback=True)

    def _best(self, scores: NDArray, request: _Request, barred: list[int]) -> Recommendations:
        scores[self._places(np.array(barred, np.intp))[0]] = -np.inf
        found = exact.best_rows(scores, request.k)
        rows = found if self._among is None else self._among[found]
        return Recommendations(self._items.ids(rows), scores[found].tolist(), False)

    def _places(self, rows: NDArray) -> tuple[NDArray, NDArray | slice]:
        """Where these rows of the catalogue stand among those that are searched, and which do."""
        if self._among is None:
            return rows, slice(None)
        places = self._among.searchsorted(rows)
        is_searched = self._among.searchsorted(rows, "right") > places
        return places[is_searched], is_searched
