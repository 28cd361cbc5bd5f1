"""What training leaves behind: something that ranks the items for each user."""

from typing import NamedTuple, Protocol

import numpy as np

from tfrs_logq import evaluation

TOP = 20
GOAL = f"ndcg@{TOP}"


class Ranker(Protocol):
    @property
    def seconds(self) -> float:
        """How long it took to train."""

    def per_user(self, relevant: np.ndarray, exclude: np.ndarray) -> dict[str, np.ndarray]:
        """As `evaluation.per_query`."""

    def top(self, exclude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `evaluation.top_k`."""


class Run(NamedTuple):
    """A ranker that is a pair of embedding tables."""

    users: np.ndarray
    items: np.ndarray
    seconds: float = 0.0
    bias: np.ndarray | None = None

    def dialled(self, popularity: float, temperature: float, train: np.ndarray) -> "Run":
        """As `TwoTower.recommender` serves it with this `popularity`."""
        shares = np.bincount(train[:, 1], minlength=len(self.items)) / len(train)
        return self._replace(bias=popularity * temperature * np.log((shares + 1 / len(shares)) / 2))

    def per_user(self, relevant: np.ndarray, exclude: np.ndarray) -> dict[str, np.ndarray]:
        return evaluation.per_query(self.users, self.items, relevant, exclude, bias=self.bias)

    def top(self, exclude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return evaluation.top_k(self.users, self.items, TOP, exclude=exclude, bias=self.bias)


def goal(ranker: Ranker, relevant: np.ndarray, exclude: np.ndarray) -> float:
    return float(np.nanmean(ranker.per_user(relevant, exclude)[GOAL]))


def most_popular(pairs: np.ndarray, num_users: int, num_items: int) -> Run:
    counts = np.bincount(pairs[:, 1], minlength=num_items)
    return Run(np.ones((num_users, 1)), counts[:, None])
