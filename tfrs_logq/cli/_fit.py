"""Train a next-item recommender on a log, and write a folder that serves it."""

import argparse
import contextlib
import sys

from tfrs_logq import datasets, next_item
from tfrs_logq.cli import log_flags

_SETTINGS = {
    "length": "how many of a user's latest items the model reads (50, or as before)",
    "epochs": "the most epochs before the held-out rows are added (30)",
    "seed": "fixes the batches, the negatives and the held-out rows (0)",
}


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", help="a CSV, JSON lines or Parquet file of users and items, or ml-small")
    add("--output", required=True, metavar="FOLDER", help="an earlier run's folder is replaced")
    add("--features", metavar="FILE", help="a table of item ids and numbers, new items included")
    add("--warm-start", metavar="FOLDER", help="starts from the model of an earlier run")
    for name, text in _SETTINGS.items():
        default = getattr(next_item.Settings, name)
        add(f"--{name}", type=int, default=default, metavar="N", help=text)
    log_flags.add_to(parser)


def run(options: argparse.Namespace) -> None:
    settings = next_item.Settings(**{name: getattr(options, name) for name in _SETTINGS})
    log, features = log_flags.load(options.log, options), None
    if options.features is not None:
        log, features = datasets.with_features(log, options.features)
    # Keras would draw its progress bar among the results.
    with contextlib.redirect_stdout(sys.stderr):
        trained = next_item.fit(
            log,
            options.output,
            features=features,
            warm_start=options.warm_start,
            settings=settings,
            verbose=1 if sys.stderr.isatty() else 2,
        )
    print(f"{len(log.pairs):,} rows, {log.num_users:,} users, {log.num_items:,} items.")
    if trained.ids is not None:
        print("Warm start: {:,} items kept, {:,} new, {:,} dropped.".format(*trained.ids))
    print(*_report(trained), f"Wrote {options.output}.", sep="\n")


def _report(trained: next_item.Trained) -> list[str]:
    if trained.scores is None or trained.most_popular is None:
        return ["Too few unseen rows could be held out, so it trained for a fixed time."]
    lines = [f"On the last item of {trained.num_held_out:,} users:"]
    for name, scores in ("this model", trained.scores), ("most popular", trained.most_popular):
        ndcg, coverage = scores["ndcg@10"], scores["coverage@10"]
        lines.append(f"  {name:<12}  NDCG@10 {ndcg:.4f}  coverage@10 {coverage:.3f}")
    if trained.scores["ndcg@10"] <= trained.most_popular["ndcg@10"]:
        lines.append("The model is no better than most popular. It needs more rows or epochs.")
    return lines
