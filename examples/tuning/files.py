"""The files of --output."""

import csv
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfrs_logq import datasets
from tuning.rankers import GOAL, Ranker
from tuning.scores import METRICS, Result, gap


def write_results(folder: Path, results: Sequence[Result], leader: Result) -> None:
    with (folder / "table.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(_table_rows(results, leader))
    settings = {result.name: result.settings for result in results if result.settings}
    text = json.dumps({"leader": leader.name, "methods": settings}, indent=2)
    (folder / "settings.json").write_text(text + "\n")
    _plot(results, leader).savefig(folder / "comparison.png")


def write_recommendations(
    folder: Path, ranker: Ranker, log: datasets.Interactions, users: np.ndarray, seen: np.ndarray
) -> None:
    """The top items of each of `users`, among those that are not in their `seen` pairs."""
    scores, top = ranker.top(seen)
    # The byte order mark tells Excel that this is UTF-8.
    with (
        (folder / "recommendations.csv").open("w", newline="", encoding="utf-8-sig") as sheet,
        (folder / "recommendations.jsonl").open("w") as lines,
    ):
        writer = csv.writer(sheet, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["user", "rank", "item", "score", *["title"] * (log.titles is not None)])
        for user in users:
            items = top[user][top[user] >= 0]
            record = {"user": log.user_ids[user], "items": log.item_ids[items].tolist()}
            print(json.dumps(record), file=lines)
            for at, item in enumerate(items):
                title = [] if log.titles is None else [_as_text(log.titles[item])]
                user_id, item_id = _as_text(log.user_ids[user]), _as_text(log.item_ids[item])
                writer.writerow(
                    [user_id, at + 1, item_id, round(float(scores[user, at]), 6), *title]
                )


def _as_text(value: str) -> str:
    """Even in quotes, a spreadsheet reads 007 as a number, MAR1 as a date and =A1 as a formula."""
    return "'" + value


def _table_rows(results: Sequence[Result], leader: Result) -> Iterator[list[float | str]]:
    columns = [f"{metric}{end}" for metric in METRICS for end in ("", " low", " high")]
    yield ["method", *columns, "seconds", "gap", "gap low", "gap high", "verdict"]
    for result in results:
        difference, is_noise = gap(result, leader)
        numbers = [number for metric in METRICS for number in result.over_seeds(metric)]
        numbers += [result.seconds, *difference]
        verdict = "leader" if result is leader else "within noise" if is_noise else "beyond noise"
        yield [result.name, *(round(x, 6) if math.isfinite(x) else "" for x in numbers), verdict]


def _plot(results: Sequence[Result], leader: Result) -> Figure:
    figure = Figure(figsize=(10, 1.4 + 0.4 * len(results)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for row, result in enumerate(results):
        (mean, low, high), is_noise = gap(result, leader)
        colour = "C0" if is_noise else "0.6"
        bar = left.barh(row, result.over_seeds(GOAL).mean, color=colour)
        left.bar_label(bar, fmt="%.4f", padding=3)
        right.plot([low, high], [row, row], color=colour)
        right.plot(mean, row, "o", color=colour)
    left.set_yticks(range(len(results)), [result.name for result in results])
    left.invert_yaxis()
    left.margins(x=0.18)
    left.set(xlabel=GOAL, title="Blue: the leader, and all within noise of it")
    right.axvline(0, color="0.3", linewidth=1)
    right.set(xlabel="difference, with a 95% interval over users", title=f"Against {leader.name}")
    return figure
