"""The options of `datasets.load` as flags, for the command and for the example scripts."""

import argparse
import inspect

from tfrs_logq import datasets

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
    add("--min-user-rows", type=int, metavar="N", help="drops users with fewer rows")
    add("--min-item-rows", type=int, metavar="N", help="drops items with fewer rows")


def load(source: str, options: argparse.Namespace) -> datasets.Interactions:
    if options.rating_column and options.min_rating is None:
        raise ValueError("--rating-column changes nothing without --min-rating.")
    keywords = {name: getattr(options, name) for name in _DEFAULTS}
    if options.quoting is not None:
        keywords["quoting"] = options.quoting != "none"
    return datasets.load(source, **keywords)
