"""Scores the lists that `tfrs-logq fit` serves: python benchmarks/next_item.py LOG

The test is each returning user's first basket in the last `--days`, or else each user's last row.
`fit` gets everything before that. It prints a line of JSON for each seed, and then the means.
"""

import argparse
import dataclasses
import json
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfrs_logq import counting, datasets, next_item, serving
from tfrs_logq.cli import log_flags
from tfrs_logq.next_item import _backtest, _ranking, _report


def split(log: datasets.Interactions, days: float | None) -> tuple[datasets.Interactions, ...]:
    if days is None:
        return datasets.split(log, by="last", unit="row")
    assert log.timestamps is not None
    return datasets.split(log, by="time", unit="row", at=log.timestamps.max() - days * 86400)


def cases_of(
    train: datasets.Interactions, test: datasets.Interactions
) -> dict[int, _backtest.Case]:
    """By user."""
    before, after = datasets.baskets(train), datasets.baskets(test)
    cases = {}
    for basket in np.flatnonzero(np.diff(after.users, prepend=-1)):
        first, end = before.users.searchsorted(after.users[basket] + np.arange(2))
        if first < end:
            ages = np.repeat(np.arange(end - first)[::-1], np.diff(before.starts[first : end + 1]))
            history = counting.History(
                before.items[before.starts[first] : before.starts[end]], ages
            )
            target = after.items[after.starts[basket] : after.starts[basket + 1]]
            cases[int(after.users[basket])] = _backtest.Case(history, target)
    return cases


def counts_alone(train: datasets.Interactions, kind: str, seed: int) -> counting.Weights:
    """The weights that the recipe would choose if it had no tower."""
    baskets = datasets.baskets(train)
    backtest = _backtest.hold_out(baskets, np.ones(len(baskets.items), bool), False, seed)
    assert backtest is not None
    nothing = np.where(backtest.is_known, 0, -np.inf)
    return counting.choose_weights(
        counting.count(baskets.where(backtest.is_trained)),
        ((nothing, *case) for case in _backtest.by_kind(backtest.choosing, True)[kind]),
        exclude_seen=kind == "new_items",
    )._replace(tower=0)


def run(
    train: datasets.Interactions,
    test: datasets.Interactions,
    features: np.ndarray | None,
    settings: next_item.Settings,
    earlier: Sequence[datasets.Interactions] = (),
) -> dict[str, float]:
    """With `earlier` logs, each run but the first is a warm start from the one before."""
    keras.utils.set_random_seed(settings.seed)
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        for night, log in enumerate([*earlier, train]):
            options: Any = {"features": features, "settings": settings, "verbose": 2}
            trained = next_item.fit(log, folder, warm_start=folder if night else None, **options)
        result, shop = {"seconds": time.process_time() - start}, serving.load(folder)
    print(trained.report, *trained.blend[1:], sep="\n")
    number_of = {item: number for number, item in enumerate(train.item_ids)}
    is_known = (np.bincount(train.pairs[:, 1], minlength=train.num_items) > 0) | (
        features is not None
    )
    only, all_cases = train.item_ids[is_known], cases_of(train, test)
    for kind in ["new_items"] if train.timestamps is None else ["new_items", "with_repeats"]:
        is_new = kind == "new_items"
        by_user = {u: case.of_new_items() if is_new else case for u, case in all_cases.items()}
        users = [user for user, case in by_user.items() if len(case.target)]
        cases = [by_user[user] for user in users]
        methods = {"counts alone": counts_alone(train, kind, settings.seed), **_report.BASELINES}
        methods[_report.TOWER] = counting.Weights(tower=1)
        cosines = _ranking.cosines(trained.model, cases, is_known)
        lists = _ranking.lists(cosines, cases, trained.blend.counts, methods, is_new)
        served = list(next_item.recommend_to_all(shop, train, exclude_seen=is_new, only=only))
        lists["served"] = [np.array([number_of[x] for x in served[u][1].ids]) for u in users]
        result |= {f"{kind}: {name}": _ranking.ndcg(x, cases).mean() for name, x in lists.items()}
        if part := getattr(trained.report, kind, None):
            result[f"{kind}: its report"] = part.scores[_report.MODEL].ndcg
    return result


def nights(log: datasets.Interactions, count: int, days: float) -> list[datasets.Interactions]:
    """Windows of one span, each `days` later than the one before. The last ends with the log."""
    times: Any = log.timestamps
    step, logs = days * 86400, []
    for night in range(count + 1):
        start, end = times.min() + night * step, times.max() - (count - night) * step
        is_inside = (start <= times) & (times <= end)
        logs.append(
            dataclasses.replace(log, pairs=log.pairs[is_inside], timestamps=times[is_inside])
        )
    return logs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--days", type=float, help="the length of the test, for times in seconds")
    parser.add_argument("--features", help="a table of the items")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--validate", action="store_true", help="score the split before the test")
    parser.add_argument("--nights", type=int, help="so many warm starts, then a run from scratch")
    parser.add_argument("--step", type=float, default=2, help="the days from one to the next")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    log_flags.add_to(parser)
    args = parser.parse_args()

    log, features, results = log_flags.load(args.log, args), None, []
    if args.features:
        log, features = datasets.with_features(log, args.features)
    train, test = split(log, args.days)
    if args.validate:
        train, test = split(train, args.days)
    for seed in args.seeds:
        settings = dataclasses.replace(next_item.Settings(**args.set), seed=seed)
        if args.nights:
            *earlier, last = nights(train, args.nights, args.step)
            print("warm", json.dumps(run(last, test, features, settings, earlier)), flush=True)
        results.append(run(last if args.nights else train, test, features, settings))
        print(json.dumps(results[-1]), flush=True)
    print(pd.DataFrame(results).agg(["mean", "std"]).T.round(4).to_string())


if __name__ == "__main__":
    main()
