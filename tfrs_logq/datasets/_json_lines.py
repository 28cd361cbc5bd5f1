"""Reads logs with one JSON object to a line."""

import json
from pathlib import Path

import pandas as pd

from tfrs_logq.datasets._columns import find_columns, may_be_read
from tfrs_logq.datasets._options import ColumnNames
from tfrs_logq.datasets._text import open_text


def read_json_lines(path: Path, names: ColumnNames, encoding: str | None) -> pd.DataFrame:
    """Returns columns named after their roles, indexed by line of the file."""
    # Not pandas' reader, which rounds long integers beside a null and names no line in errors.
    is_kept: dict[str, bool] = {}
    records = {}
    with open_text(path, encoding) as text:
        for number, line in enumerate(text, start=1):
            if line.strip():
                record = _parse(line, number)
                is_kept |= {key: may_be_read(key, names) for key in record if key not in is_kept}
                records[number] = {key: value for key, value in record.items() if is_kept[key]}
    if not records:
        return pd.DataFrame()
    keys = list(is_kept)
    columns = {
        role: [record.get(keys[position]) for record in records.values()]
        for role, position in find_columns(keys, names).items()
    }
    return pd.DataFrame(columns, index=list(records), dtype=object)


def _parse(line: str, number: int) -> dict[str, object]:
    problem = (
        f"line {number}, {line.strip()[:60]!r}, is not one JSON object. "
        "For JSON that is not one object to a line, load a pandas DataFrame."
    )
    try:
        # Joining files with `cat` leaves their byte-order marks inside.
        record = json.loads(line.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        raise ValueError(problem) from error
    except RecursionError as error:
        raise ValueError(
            f"line {number} is nested too deep; Python's JSON parser stops near 1,000 levels."
        ) from error
    if not isinstance(record, dict):
        raise ValueError(problem)
    return record
