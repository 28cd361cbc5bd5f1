"""Train a next-item recommender on a log, and write a folder that serves it."""

import argparse
import contextlib
import sys
from pathlib import Path

from tfrs_logq import _arguments, _files, _optional, datasets, next_item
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
    add("--features", metavar="FILE", help="a product table, which may have new items too")
    add("--features-id-column", metavar="NAME", help="its ids, if that name is not a usual one")
    add("--features-encoding", metavar="NAME", help="its encoding, if that is not UTF-8")
    add("--force", action="store_true", help="replaces the folder even with a far worse run")
    add("--warm-start", metavar="FOLDER", help="starts from the model of an earlier run")
    add("--plot", metavar="FILE", help="draws the backtest, as a .png, .svg or .pdf file")
    for name, text in _SETTINGS.items():
        default = getattr(next_item.Settings, name)
        add(f"--{name}", type=int, default=default, metavar="N", help=text)
    log_flags.add_to(parser)


def run(options: argparse.Namespace) -> None:
    settings = next_item.Settings(**{name: getattr(options, name) for name in _SETTINGS})
    if options.plot is not None:
        # Before the training that a mistake here would outlast.
        _optional.require("matplotlib.figure")
        _arguments.one_of("--plot", Path(options.plot).suffix.lower(), (".png", ".svg", ".pdf"))
        _files.require_writable(Path(options.plot).parent)
    log, features = log_flags.load(options.log, options, options.warm_start), None
    if options.features is not None:
        reading = {"id_column": options.features_id_column, "encoding": options.features_encoding}
        log, features = datasets.with_features(log, options.features, **reading)
    # Keras would draw its progress bar among the results.
    with contextlib.redirect_stdout(sys.stderr):
        trained = next_item.fit(
            log,
            options.output,
            features=features,
            warm_start=options.warm_start,
            settings=settings,
            verbose=1 if sys.stderr.isatty() else 2,
            force=options.force,
        )
    print(f"{len(log.pairs):,} rows, {log.num_users:,} users, {log.num_items:,} items.")
    for title, counts in ("Rows skipped", log.skipped), ("Items and their features", log.joined):
        if counts:
            print(f"{title}:", ", ".join(f"{n:,} {what}" for what, n in counts.items()) + ".")
    if trained.ids is not None:
        print("Warm start: {:,} items kept, {:,} new, {:,} dropped.".format(*trained.ids))
    print(trained.report or "Too few users could be held out, so it trained for a fixed time.")
    print(f"Wrote {options.output}.")
    if options.plot is not None and trained.report is not None:
        trained.report.plot(options.plot)
    elif options.plot is not None:
        print(f"With no backtest, {options.plot} was not drawn.")
