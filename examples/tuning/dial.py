"""Accuracy against coverage, as the popularity dial turns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tfrs_logq import evaluation
from tuning.rankers import GOAL, TOP, Run
from tuning.scores import COVERAGE, Result

WEIGHTS = (-1.0, -0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 1.0)
LANDMARKS = ("most popular", "stock TFRS", "EASE")


class Curve(NamedTuple):
    name: str
    points: Mapping[str, np.ndarray]


def curve(result: Result, relevant: np.ndarray, train: np.ndarray) -> Curve:
    """Of the model of the first seed."""
    run, temperature = result.first_run, float(result.settings["temperature"])
    assert isinstance(run, Run)
    counts = np.bincount(train[:, 1], minlength=len(run.items))
    points = evaluation.popularity_curve(
        run.users, run.items, relevant, counts, train, TOP, temperature=temperature, weights=WEIGHTS
    )
    return Curve(result.name, points)


def table(curve: Curve) -> str:
    lines = [f"{curve.name} as the popularity dial turns, with no more training:"]
    for key, form in ("popularity", "+8.2f"), (GOAL, "8.4f"), (COVERAGE, "8.4f"):
        lines.append(f"{key:12}" + "".join(format(value, form) for value in curve.points[key]))
    return "\n".join(lines)


def plot(curve: Curve, results: Sequence[Result]) -> Figure:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes, points = figure.subplots(), curve.points

    def label(text: str, coverage: float, accuracy: float, colour: str) -> None:
        where = coverage, accuracy
        axes.annotate(text, where, (3, 5), textcoords="offset points", color=colour, fontsize=9)

    axes.plot(points[COVERAGE], points[GOAL], "o-", markersize=4)
    for weight, x, y in zip(points["popularity"], points[COVERAGE], points[GOAL], strict=True):
        label(f"{weight:+g}" if weight else "0", x, y, "C0")
    for result in results:
        if result.name in LANDMARKS and result.name != curve.name:
            coverage, accuracy = (result.over_seeds(key).mean for key in (COVERAGE, GOAL))
            axes.plot(coverage, accuracy, "s", color="0.4", markersize=4)
            label(result.name, coverage, accuracy, "0.3")
    axes.margins(x=0.16, y=0.12)
    axes.set_title(f"One model ({curve.name}) at each setting of the popularity dial", fontsize=11)
    axes.set(xlabel=f"share of the catalogue in some user's top {TOP}", ylabel=f"NDCG@{TOP}")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    return figure
