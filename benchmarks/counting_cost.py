"""What the counts cost, on a made-up log: python benchmarks/counting_cost.py PART

"fit" times the counts, the weights and the report against an epoch. "count" times the counts at two
sizes. "request" times a folder with counts against the same folder without them.
"""

import argparse
import collections
import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from process_memory import peak_rise
from timing import race, ratio

from tfrs_logq import counting, datasets, next_item, serving
from tfrs_logq.next_item import _backtest, _model, _report, _training


def made_up(num_rows: int, num_items: int) -> datasets.Interactions:
    """Twenty rows for each user, in about eight baskets. One user has a tenth of all rows."""
    random = np.random.default_rng(0)
    users = random.integers(num_rows // 20, size=num_rows)
    times = (random.integers(9, size=num_rows) * 41 + users) % 365
    users[::10], times[::10] = 0, random.integers(365, size=len(users[::10]))
    items = (num_items * random.random(num_rows) ** 3).astype(np.int64)
    user_ids, item_ids = (
        np.arange(count).astype(str).astype(object) for count in (num_rows // 20, num_items)
    )
    return datasets.Interactions(np.c_[users, items], user_ids, item_ids, times)


def fit(log: datasets.Interactions) -> None:
    seconds, peaks = collections.defaultdict(list), collections.defaultdict(list)

    def timed(owner: Any, name: str) -> Any:
        function: Callable[..., Any] = getattr(owner, name)

        @functools.wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            rise = peak_rise()
            start, result = time.perf_counter(), function(*args, **kwargs)
            seconds[name].append(time.perf_counter() - start)
            peaks[name].append(rise())
            return result

        return mock.patch.object(owner, name, run)

    with (
        timed(_training.Trainer, "_run_epoch"),
        timed(_backtest, "hold_out"),
        timed(counting, "count"),
        timed(counting, "choose_weights"),
        timed(_report, "compare"),
    ):
        next_item.fit(log, settings=next_item.Settings(epochs=1), verbose=2)
    epoch = min(seconds.pop("_run_epoch"))
    for name, times in seconds.items():
        print(f"{name}: {sum(times):.1f} s in {len(times)} calls, {max(peaks[name]):.0f} MiB")
    total = sum(map(sum, seconds.values()))
    print(f"Together {total:.0f} s, which is {total / epoch:.2f} epochs of {epoch:.0f} s.")


def count(num_rows: int, num_items: int) -> None:
    seconds = []
    for rows in num_rows, 10 * num_rows:
        log, start = made_up(rows, num_items), time.perf_counter()
        counting.count(datasets.baskets(log))
        seconds.append(time.perf_counter() - start)
    print(
        f"{seconds[0]:.1f} s, and {seconds[1] / seconds[0]:.1f} times that for ten times the rows"
    )


def request(num_items: int) -> None:
    """The tower is untrained, since speed does not depend on its weights."""
    log, random = made_up(400_000, num_items), np.random.default_rng(0)
    baskets, model = datasets.baskets(log), _model.build(log, None, next_item.Settings(blocks=1))
    model.adapt(np.array([[0, num_items]]), np.array([[1, num_items]]))
    new_items = counting.SAFE_WEIGHTS._replace(seen=0, own=0, own_recent=0)
    blend = counting.Blend(counting.count(baskets), new_items, counting.SAFE_WEIGHTS)
    recommender = model.recommender(range(num_items), counts=blend.counts.users)
    with tempfile.TemporaryDirectory() as folder:
        recommender.export(Path(folder, "plain"), format="onnx")
        recommender.export(Path(folder, "counts"), format="onnx", blend=blend)
        plain, counted = (serving.load(Path(folder, name)) for name in ("plain", "counts"))
        ids = log.item_ids[random.choice(baskets.items, (64, 30))]

        def asking(shop: serving.Recommender, histories: Any, is_new: bool) -> Callable[[], Any]:
            each = itertools.cycle(histories.tolist())
            return lambda: shop.recommend(next(each), exclude_seen=is_new)

        for is_new, shape in itertools.product((True, False), [(64, 30), (64, 6, 5)]):
            ours = asking(counted, ids.reshape(shape), is_new)
            times = race({"plain": asking(plain, ids, is_new), "counts": ours}, 11)
            print(
                f"{num_items:,} items, history {shape[1:]}, exclude_seen={is_new}: "
                f"{1e3 * statistics.median(times['counts']):.3g} ms, "
                f"{ratio(times['counts'], times['plain'])} times the tower alone"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["fit", "count", "request"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--items", type=int, default=200_000)
    args = parser.parse_args()
    if args.part == "fit":
        fit(made_up(args.rows, args.items))
    elif args.part == "count":
        count(args.rows, args.items)
    else:
        request(args.items)


if __name__ == "__main__":
    main()
