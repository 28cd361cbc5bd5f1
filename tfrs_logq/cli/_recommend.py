"""Print the next items for one history, or for each user of a log, as JSON."""

import argparse
import json
import sys

from tfrs_logq import next_item, serving
from tfrs_logq.cli import log_flags


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", help="what `fit` wrote")
    add("items", nargs="*", default=[], metavar="item", help="a history's ids, oldest first")
    add("-k", type=int, default=10, help="the length of each list (10)")
    add("--data", metavar="LOG", help="in place of items: prints a line for each user of this log")
    add("--include-seen", action="store_true", help="lets a list hold the history's own items")
    add("--popularity", type=float, metavar="X", help="above 0 favours hits, below 0 the long tail")
    log_flags.add_to(parser)


def run(options: argparse.Namespace) -> None:
    if bool(options.items) == (options.data is not None):
        raise ValueError("Give either the item ids of one history, or a log with --data.")
    recommender = serving.load(options.folder)
    rules = {"exclude_seen": not options.include_seen, "popularity": options.popularity}
    if options.data is None:
        print(json.dumps(recommender.recommend(options.items, options.k, **rules)._asdict()))
        return
    log = log_flags.load(options.data, options)
    num_fallbacks = 0
    for user, answer in next_item.recommend_to_all(recommender, log, options.k, **rules):
        print(json.dumps({"user": user, **answer._asdict()}))
        num_fallbacks += answer.is_fallback
    if num_fallbacks:
        share = f"{num_fallbacks:,} of {log.num_users:,} users"
        print(f"{share} have no known item, and got the most popular ones.", file=sys.stderr)
