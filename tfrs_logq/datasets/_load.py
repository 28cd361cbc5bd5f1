"""The entry point: checks the arguments and picks a reader."""

import os
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrs_logq import _arguments
from tfrs_logq._optional import require
from tfrs_logq.datasets._interactions import Interactions
from tfrs_logq.datasets._options import TEXT_OPTIONS, LoadOptions

if TYPE_CHECKING:
    import pandas as pd

_NAMED_SETS = ("ml-small", "ml-100k", "ml-1m")


def load(
    source: "str | os.PathLike[str] | pd.DataFrame" = "ml-small", **options: Any
) -> Interactions:
    r"""Loads a MovieLens set by name, or a log of your own.

    It skips and counts the rows that have no user, no item or a negative quantity.

    Args:
        source: "ml-small" (no download), "ml-100k", "ml-1m", a pandas DataFrame, or the path of
            a CSV, JSON lines or Parquet file, or of GroupLens's `u.data` or `ratings.dat`. A text
            file may be packed as .gz, .bz2, .xz or .zip.
        user_column: The column of user ids, if its name is not a usual one. Where columns have
            no names, give its position from 0.
        item_column: The column of item ids, given in the same way.
        time_column: The column of times. "" loads no times, and says that the rows are in order.
        time_format: A `strptime` format, for dates that are not ISO 8601.
        cache_dir: Where downloads are kept. Defaults to `tfrs_logq` in the user's cache folder.
        encoding: The encoding of a text file that is not UTF-8.
        separator: What stands between values, if not `,`, `;`, `|` or a tab. It is taken
            literally, except that r"\s+" is any run of spaces and tabs.
        quoting: False or `csv.QUOTE_NONE` reads quotes as plain text, and True by CSV rules.
            The default is CSV rules, with a check for stray quotes that swallow rows.
        header: For a file with no header row, the names of all its columns. False or None
            numbers the columns instead, and takes the first two as the user and the item.
        rating_column: A column of ratings or weights, to load as `ratings`.
        min_rating: Keeps only rows rated at least this. It finds a rating column of a usual name.
        min_user_rows: Keeps only users who have at least this many of the rows that stay.
        min_item_rows: Keeps only items that have at least this many of the rows that stay.
        like: A log whose numbers the users and items keep, such as the training file's when this
            is the test file. New ids get the numbers that follow.
        line_per_user: Whether each line of the file is a user and then the user's items, split
            at spaces or at `separator`.
        lists: Whether each item cell is a list: a real one, text in brackets, or text split at
            spaces. Give a string to split text at that instead. Times and ratings may be lists too.
        keep: Selects rows by their values, as in `{"event": ["purchase"]}`. A log whose column of
            events has several values needs it, and `{}` keeps all rows. "*" is any real value.
    """
    checked = LoadOptions.from_keywords(options)
    # The readers are imported late, so that the rest of `datasets` works without pandas.
    require("pandas")
    import pandas as pd

    from tfrs_logq.datasets import _columns, _files, _ids, _misreading, _movielens, _tables

    if isinstance(source, str) and source in _NAMED_SETS:
        log = _movielens.load_movielens(source, checked)
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if source == "" or not path.exists():
            raise FileNotFoundError(
                f"source must be one of {_NAMED_SETS} or an existing file, got {str(source)!r}."
            )
        with _files.citing(path, checked.encoding):
            log = _tables.from_table(_files.read_file(path, checked), checked)
    else:
        _arguments.instance("source", source, pd.DataFrame, "a name, a path or a pandas DataFrame")
        checked.refuse(TEXT_OPTIONS, "a DataFrame")
        log = _tables.from_table(_columns.pick_columns(source, checked), checked)
    if checked.like is not None:
        log = _ids.number_like(log, checked.like)
    _misreading.check_items(log, checked)
    return replace(log, read_with=checked.for_next_time())


# `help` and `inspect` then list each option with its default, in place of `**options`.
load.__signature__ = signature(load).replace(  # type: ignore[attr-defined]
    parameters=[signature(load).parameters["source"], *signature(LoadOptions).parameters.values()]
)
