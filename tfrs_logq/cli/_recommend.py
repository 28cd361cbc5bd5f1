"""Print the next items for one history, or for each user of a log, as JSON or CSV."""

import argparse
import csv
import json
import re
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

from tfrs_logq import next_item, serving
from tfrs_logq.cli import log_flags


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", help="what `fit` wrote")
    add("items", nargs="*", default=[], metavar="item", help="a history's ids, oldest first")
    add("-k", type=int, default=10, help="the length of each list (10)")
    add("--data", metavar="LOG", help="in place of items: prints a list for each user of this log")
    add("--include-seen", action="store_true", help="lets a list hold the history's own items")
    add("--only", metavar="FILE", help="the items that may be listed, with one id on each line")
    add("--exclude", metavar="FILE", help="the items that are never listed, likewise")
    add("--popularity", type=float, metavar="X", help="above 0 favours hits, below 0 the long tail")
    add("--csv", action="store_true", help="prints a row for each listed item, in place of JSON")
    log_flags.add_to(parser)


def run(options: argparse.Namespace) -> None:
    if bool(options.items) == (options.data is not None):
        raise ValueError("Give either the item ids of one history, or a log with --data.")
    shop = serving.load(options.folder)
    rules = {"exclude_seen": not options.include_seen, "popularity": options.popularity}
    if options.exclude is not None:
        rules["exclude"] = ids = _read_ids(options.exclude)
        if ids and not shop.among(ids).num_items:
            warnings.warn(f"{options.exclude} names no item of the folder.", stacklevel=1)
    if options.only is not None and not (shop := shop.among(_read_ids(options.only))).num_items:
        raise ValueError(
            f"{options.only} names no item of the folder; expected an id on each line."
        )
    answers: Iterable[tuple[dict[str, str], serving.Recommendations]]
    if options.data is None:
        answers = [({}, shop.recommend(options.items, options.k, **rules))]
    else:
        log = log_flags.load(options.data, options, options.folder)
        lists = next_item.recommend_to_all(shop, log, options.k, **rules)
        answers = (({"user": user}, answer) for user, answer in lists)
    table, num_fallbacks = csv.writer(sys.stdout, lineterminator="\n"), 0
    if options.csv:
        table.writerow([*["user"] * (options.data is not None), "rank", "item", "score"])
    for who, answer in answers:
        num_fallbacks += answer.is_fallback
        if not options.csv:
            print(json.dumps(who | answer._asdict()))
            continue
        for rank, (item, score) in enumerate(zip(answer.ids, answer.scores, strict=True), 1):
            table.writerow([*map(_as_text, who.values()), rank, _as_text(item), f"{score:.6g}"])
    if num_fallbacks and options.data is not None:
        share = f"{num_fallbacks:,} of {log.num_users:,} users"
        print(f"{share} have no known item, and got the most popular ones.", file=sys.stderr)


def _read_ids(file: str) -> list[str]:
    """A header is read as an id that is no item's, which does nothing."""
    try:
        rows = list(csv.reader(Path(file).read_text("utf-8-sig").splitlines(), strict=True))
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"{file} must be UTF-8 text with an id on each line: {error}") from error
    for number, row in enumerate(rows, 1):
        if any(map(str.strip, row[1:])):
            raise ValueError(f"{file} must have one id on each line, but line {number} has {row}.")
    return [row[0].strip() for row in rows if row and row[0].strip()]


def _as_text(id_: object) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe is first."""
    return f"'{id_}" if re.match(r"\s*[=+\-@]|[\t\r]", str(id_)) else str(id_)
