"""How the model and plain counting did on the held-out baskets."""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import _files, _optional, counting, evaluation
from tfrs_logq.counting import Weights
from tfrs_logq.next_item import _ranking
from tfrs_logq.next_item._backtest import Case

MODEL, TOWER, EARLIER = "this model", "the tower alone", "the earlier run"
POPULAR, FAVOURITES = "most popular", "own favourites"
BASELINES = {
    POPULAR: Weights(popular=1),
    "recent best-sellers": Weights(popular=1, trend=1),
    # Ties, and the places that remain, go to recent best-sellers.
    FAVOURITES: Weights(own=1e4, popular=1, trend=1),
}
# With many users, even the chance difference between two trainings would be certain.
_TOLERATED_LOSS = 0.05
_TITLES = {"new_items": "New items", "with_repeats": "With repeats"}


class Score(NamedTuple):
    """NDCG@10 with the ends of its 95% interval, and coverage@10."""

    ndcg: float
    low: float
    high: float
    coverage: float


class Comparison(NamedTuple):
    """The methods on one kind of list.

    Attributes:
        num_users: How many users the scores are over.
        scores: For each method, by its name.
        rival: The best method that only counts.
        lead: The model's NDCG@10 less the rival's, as `(mean, low, high)` of a paired interval.
        change: The same against the run that a warm one started from, or None.
    """

    num_users: int
    scores: dict[str, Score]
    rival: str
    lead: tuple[float, float, float]
    change: tuple[float, float, float] | None

    @property
    def verdict(self) -> str:
        leads = {self.rival: self.lead, EARLIER: self.change}
        return "\n".join(_standing(name, *lead) for name, lead in leads.items() if lead)


def _standing(name: str, mean: float, low: float, high: float) -> str:
    standing = "ahead of" if low > 0 else "behind" if high < 0 else "about level with"
    return f"The model is {standing} {name}: {mean:+.4f} ({low:+.4f} to {high:+.4f})."


class Report(NamedTuple):
    """The backtest. Printing it gives a table for each kind of list.

    Attributes:
        cut: The first time that was held out, or None if each user's last basket was.
        new_items: For lists without the history's items. None if hardly anyone had a new item.
        with_repeats: For lists with them. None if the log has no repeats, or after a warm start
            that cannot tell which of them the earlier model has learnt.
    """

    cut: float | None
    new_items: Comparison | None = None
    with_repeats: Comparison | None = None

    def _parts(self) -> dict[str, Comparison]:
        parts = ((title, getattr(self, kind)) for kind, title in _TITLES.items())
        return {f"{title}, {part.num_users:,} users": part for title, part in parts if part}

    @property
    def decline(self) -> str | None:
        """Says how a warm run is clearly worse than the one that it started from, if it is."""
        for title, part in self._parts().items():
            if part.change and part.change[2] < -_TOLERATED_LOSS * part.scores[EARLIER].ndcg:
                now, before = (part.scores[name].ndcg for name in (MODEL, EARLIER))
                return f"This run scores {now:.4f}, and the earlier one {before:.4f} ({title})"
        return None

    def __str__(self) -> str:
        asked = "last basket" if self.cut is None else "next basket after a cut by date"
        lines = [f"Backtest on each user's {asked}."]
        for title, part in self._parts().items():
            lines += ["", f"{title:<30}NDCG@10  95% interval      coverage@10"]
            row = "  {:<28}{:.4f}   {:.4f} to {:.4f}  {:.3f}".format
            lines += [*(row(name, *score) for name, score in part.scores.items()), part.verdict]
        return "\n".join(lines)

    def plot(self, file: str | os.PathLike[str]) -> None:
        """Draws the scores with their intervals, in the format that the file's suffix names."""
        parts = self._parts()
        figure = _optional.require("matplotlib.figure").Figure((5 * len(parts), 2.8), 150)
        for number, (title, part) in enumerate(parts.items(), 1):
            axes = figure.add_subplot(1, len(parts), number, title=title, xlabel="NDCG@10")
            means, lows, highs, _ = np.transpose(list(part.scores.values()))
            colours = ["tab:blue" if name == MODEL else "silver" for name in part.scores]
            axes.barh(list(part.scores), means, xerr=[means - lows, highs - means], color=colours)
            axes.invert_yaxis()
        figure.tight_layout()
        with _files.replacing(file) as draft:
            figure.savefig(draft)


def compare(
    model: Any, blend: counting.Blend, kind: str, cases: list[Case], is_known: NDArray, earlier: Any
) -> Comparison:
    """`kind` names the weights in `blend`, and `earlier` is a served folder or None."""
    methods = {MODEL: getattr(blend, kind), TOWER: Weights(tower=1), **BASELINES}
    if exclude_seen := kind == "new_items":
        del methods[FAVOURITES]
    cosines = _ranking.cosines(model, cases, is_known)
    lists = _ranking.lists(cosines, cases, blend.counts, methods, exclude_seen)
    if earlier is not None:
        lists[EARLIER] = _ranking.served_lists(earlier, model.item_tower.ids, cases, exclude_seen)
    each = {name: _ranking.ndcg(found, cases) for name, found in lists.items()}
    intervals = evaluation.compare(each, dict.fromkeys(each, np.zeros(len(cases))))
    scores = {}
    for name, found in lists.items():
        mean, low, high = intervals[name]
        coverage = np.count_nonzero(np.bincount(np.concatenate(found))) / is_known.sum()
        scores[name] = Score(mean, max(low, 0), min(high, 1), float(coverage))
    rival = max((name for name in scores if name in BASELINES), key=lambda name: scores[name].ndcg)
    others = {name: each[name] for name in (rival, EARLIER) if name in each}
    leads = evaluation.compare(dict.fromkeys(others, each[MODEL]), others)
    return Comparison(len(cases), scores, rival, leads[rival], leads.get(EARLIER))
