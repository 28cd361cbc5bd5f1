"""Scores trained models, and tells their differences from noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfrs_logq import evaluation
from tuning.rankers import GOAL, TOP, Ranker

COVERAGE = f"coverage@{TOP}"
METRICS = (f"recall@{TOP}", GOAL, COVERAGE)


class Interval(NamedTuple):
    mean: float
    low: float
    high: float

    @property
    def holds_zero(self) -> bool:
        return self.low <= 0 <= self.high


@dataclass(frozen=True)
class Result:
    """One method's scores. Each array is [seeds, scored users]."""

    name: str
    scores: Mapping[str, np.ndarray]
    first_run: Ranker
    seconds: float
    settings: Mapping[str, float | str]

    def over_seeds(self, metric: str) -> Interval:
        return _interval(self.scores[metric].mean(axis=1))


class Gap(NamedTuple):
    """A method's NDCG@20 less the leader's."""

    over_users: Interval
    is_noise: bool


class Entry(NamedTuple):
    """A trained model, the pairs to score it on, and those that it trained on."""

    ranker: Ranker
    relevant: np.ndarray
    train: np.ndarray


def scored(name: str, entries: Sequence[Entry], settings: Mapping[str, float | str]) -> Result:
    """The entries' `relevant` pairs are of the same users."""
    each = [ranker.per_user(relevant, train) for ranker, relevant, train in entries]
    users = np.unique(entries[0].relevant[:, 0])
    scores = {metric: np.stack([one[metric][users] for one in each]) for metric in METRICS}
    seconds = float(np.mean([entry.ranker.seconds for entry in entries]))
    return Result(name, scores, entries[0].ranker, seconds, settings)


def gap(result: Result, leader: Result) -> Gap:
    """It is noise if other users, or other seeds, could well reverse it."""
    differences = result.scores[GOAL] - leader.scores[GOAL]
    over_users = _interval(differences.mean(axis=0))
    seeds_disagree = len(differences) > 1 and _interval(differences.mean(axis=1)).holds_zero
    return Gap(over_users, over_users.holds_zero or seeds_disagree)


def _interval(values: np.ndarray) -> Interval:
    """The mean and its 95% interval, which one value leaves unbounded."""
    if len(values) < 2:
        return Interval(float(values[0]), -math.inf, math.inf)
    return Interval(*evaluation.compare({GOAL: values}, {GOAL: np.zeros_like(values)})[GOAL])


def table(results: Sequence[Result], leader: Result | None = None) -> str:
    """With a leader, each row ends in its gap to that one."""
    has_seeds = any(len(result.scores[GOAL]) > 1 for result in results)
    width = 18 if has_seeds else 13
    header = f"{'method':22}" + "".join(f"{key:>{width}}" for key in METRICS) + f"{'seconds':>9}"
    lines = [header + ("" if leader is None else f"  {GOAL} against the leader")]
    for result in results:
        cells = "".join(f"{_cell(result.over_seeds(key)):>{width}}" for key in METRICS)
        lines.append(f"{result.name:22}{cells}{result.seconds:9.1f}{_verdict(result, leader)}")
    if leader is not None:
        lines += ["", "Brackets hold a 95% interval over users."]
    if has_seeds:
        lines.append("+- gives a 95% interval over seeds.")
    return "\n".join(lines)


def _cell(value: Interval) -> str:
    margin = value.high - value.mean
    return f"{value.mean:.4f}" + (f" +- {margin:.4f}" if math.isfinite(margin) else "")


def _verdict(result: Result, leader: Result | None) -> str:
    if leader is None:
        return ""
    if result is leader:
        return "  leader"
    (mean, low, high), is_noise = gap(result, leader)
    return f"  {mean:+.4f} [{low:+.4f}, {high:+.4f}]" + (" within noise" if is_noise else "")
