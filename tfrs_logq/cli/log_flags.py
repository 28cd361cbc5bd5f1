"""The options of `datasets.load` as flags, for the command and for the example scripts."""

import argparse
import csv
import inspect
from pathlib import Path

from tfrs_logq import datasets
from tfrs_logq._served import folder as served

_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(datasets.load).parameters.items()
    if parameter.kind == parameter.KEYWORD_ONLY
}


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(**_DEFAULTS)
    add = parser.add_argument_group("reading the log").add_argument
    add("--user-column", help="the file's column of user ids, if its name is not a usual one")
    add("--item-column", help="the same for item ids")
    add("--time-column", help="the same for times")
    add("--rating-column", help="the same for the ratings or weights that --min-rating reads")
    add("--time-format", help="for dates that are not ISO 8601, such as %%d/%%m/%%Y")
    add("--encoding", help="for text that is not UTF-8, such as latin-1")
    add("--separator", help=r"if not , ; | or a tab; '\s+' is any run of spaces and tabs")
    add("--quoting", choices=["none", "minimal"], help="quotes are plain text, or enclose values")
    names = "for a file with no header row, all its columns, such as user,item,rating,time"
    add("--header", type=lambda text: text.split(","), metavar="NAMES", help=names)
    numbers = "or number its columns from 0; the user is 0 and the item 1 unless you say otherwise"
    add("--no-header", dest="header", action="store_false", help=numbers)
    add("--line-per-user", action="store_true", help="each line is a user, then the user's items")
    lists = "each item cell is a list; text is split at spaces, or at SEPARATOR"
    add("--lists", nargs="?", const=True, metavar="SEPARATOR", help=lists)
    add("--min-rating", type=float, help="only rows rated at least this are positives")
    keep = 'only rows with one of these values, or * for any; repeatable; "" keeps all events'
    add("--keep", action="append", metavar="COLUMN=VALUE,...", help=keep)
    add("--forget", action="store_true", help="ignores how the folder's own log was read")
    add("--min-user-rows", type=int, metavar="N", help="drops users with fewer rows")
    add("--min-item-rows", type=int, metavar="N", help="drops items with fewer rows")


def load(source: str, options: argparse.Namespace, run: str | None = None) -> datasets.Interactions:
    """`run` is a folder that `fit` wrote. The flags override how that run's log was read."""
    flags = vars(options)
    given = {name: flags[name] for name, default in _DEFAULTS.items() if flags[name] != default}
    if "quoting" in given:
        given["quoting"] = given["quoting"] != "none"
    if "keep" in given:
        given["keep"] = _selection(given["keep"])
    settings = {} if run is None or options.forget else served.settings_of(Path(run))
    remembered = settings.get("metadata", {}).get("read_with", {})
    if "rating_column" in given and "min_rating" not in remembered | given:
        raise ValueError("--rating-column changes nothing without --min-rating.")
    try:
        return datasets.load(source, **remembered | given)
    except ValueError as error:
        if not remembered.keys() - given.keys():
            raise
        raise ValueError(
            f"{error} (It was read with {remembered}, which {run} remembers. --forget drops that.)"
        ) from error


def _selection(flags: list[str]) -> dict[str, list[str]]:
    keep: dict[str, list[str]] = {}
    for column, sign, values in (flag.partition("=") for flag in flags if flag):
        if not sign:
            raise ValueError(f"--keep must be COLUMN=VALUE, as in event=purchase, got {column!r}.")
        keep.setdefault(column, []).extend(next(csv.reader([values])) or [""])
    return keep
