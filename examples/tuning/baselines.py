"""Methods that need no towers, which a two-tower model has to beat."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from tuning.climbing import Axis, Point
from tuning.rankers import TOP, Run

# Here EASE's matrix takes 400 MB, and its time grows as the cube.
MOST_EASE_ITEMS = 10_000
USERS_AT_ONCE = 256


class Baseline(NamedTuple):
    name: str
    # Takes the users' and items' matrix of ones, and a value for each axis.
    fit: Callable[..., "Ease | Run"]
    axes: Sequence[Axis]

    def named(self, point: Point) -> dict[str, float | str]:
        return {axis.name: value for axis, value in zip(self.axes, point, strict=True)}


def as_matrix(pairs: np.ndarray, num_users: int, num_items: int) -> sparse.csr_matrix:
    counts = sparse.csr_matrix((np.ones(len(pairs)), tuple(pairs.T)), (num_users, num_items))
    return (counts > 0).astype(np.float32)


class Ease(NamedTuple):
    """EASE (Steck 2019). With `P = inv(X'X + l2 I)`, the scores are `X - X P / diag(P)`."""

    seen: sparse.csr_matrix
    # `X P` is `mixing @ table`.
    mixing: sparse.csr_matrix
    table: np.ndarray
    diagonal: np.ndarray
    seconds: float = 0.0

    @classmethod
    def fit(cls, seen: sparse.csr_matrix, l2: float) -> "Ease":
        num_users, num_items = seen.shape
        if num_items <= num_users:
            inverse = _inverse(seen.T @ seen, l2)
            return cls(seen, seen, inverse, inverse.diagonal())
        # Woodbury's identity inverts the users' matrix instead, which is the smaller.
        table = np.ascontiguousarray(_inverse(seen @ seen.T, l2) @ seen)
        diagonal = (1 - np.ravel(seen.multiply(table).sum(axis=0))) / l2
        return cls(seen, sparse.identity(num_users, np.float32, "csr"), table, diagonal)

    def per_user(self, relevant: np.ndarray, exclude: np.ndarray) -> dict[str, np.ndarray]:
        num_users, num_items = self.seen.shape
        results: dict[str, np.ndarray] = {}
        is_shown = np.zeros(num_items, bool)
        for rows, block in self._blocks():
            wanted, barred = _within(relevant, rows), _within(exclude, rows)
            if len(wanted):
                for key, values in block.per_user(wanted, barred).items():
                    results.setdefault(key, np.full(num_users, np.nan))[rows] = values
                shown = block.top(barred)[1][np.unique(wanted[:, 0])]
                is_shown[shown[shown >= 0]] = True
        results[f"coverage@{TOP}"][relevant[:, 0]] = is_shown.mean()
        return results

    def top(self, exclude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lists = [block.top(_within(exclude, rows)) for rows, block in self._blocks()]
        scores, items = map(np.concatenate, zip(*lists, strict=True))
        return scores, items

    def _blocks(self) -> Iterator[tuple[slice, Run]]:
        """A few users' scores at a time, as embeddings with one dimension for each user."""
        for start in range(0, self.seen.shape[0], USERS_AT_ONCE):
            rows = slice(start, start + USERS_AT_ONCE)
            scores = self.seen[rows].toarray() - self.mixing[rows] @ self.table / self.diagonal
            yield rows, Run(np.eye(len(scores), dtype=scores.dtype), scores.T)


def _inverse(gram: sparse.spmatrix, l2: float) -> np.ndarray:
    matrix = gram.toarray(order="F")
    matrix[np.diag_indices_from(matrix)] += l2
    factor, _ = linalg.cho_factor(matrix, overwrite_a=True)
    # A third of the work of `inv`.
    upper = np.triu(linalg.lapack.spotri(factor, overwrite_c=True)[0])
    return np.ascontiguousarray(upper + np.triu(upper, 1).T)


def _within(pairs: np.ndarray, rows: slice) -> np.ndarray:
    return pairs[(rows.start <= pairs[:, 0]) & (pairs[:, 0] < rows.stop)] - [rows.start, 0]


EASE = Baseline("EASE", Ease.fit, [Axis("l2", [200 * 2.0**k for k in range(-7, 9)], 200.0)])


def affordable(num_items: int) -> list[Baseline]:
    return [EASE] if num_items <= MOST_EASE_ITEMS else []
