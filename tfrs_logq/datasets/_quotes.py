"""Tells quoted values from stray quotes, between which a CSV parser silently swallows rows."""

import re
import warnings
from collections.abc import Iterable

from tfrs_logq.datasets._layout import WHITESPACE, Layout, separator_pattern

QUOTING_ADVICE = "If quotes are plain text in this file, set quoting=False (--quoting none)."
_BOTH_WAYS = f"{QUOTING_ADVICE} If they enclose values, set quoting=True (--quoting minimal)."
# How many signs of a swallowed row it takes, as `signs_of_rows` counts them.
_DOUBTFUL, _CERTAIN = 2, 3


def check_quotes(lines: Iterable[str], layout: Layout, positions: dict[str, int]) -> None:
    """Raises where quotes swallow rows of values, and warns once where they may."""
    quotes = _Quotes(layout, positions)
    doubt = None
    numbered = enumerate(lines, start=layout.lines_before_values + 1)
    for number, line in numbered:
        if '"' not in line or quotes.all_close_in_their_cell(line):
            continue
        if not quotes.ends_open(line):
            if doubt is None and quotes.shifts_columns(line):
                doubt = f"line {number} has too few values, since a pair of quotes joins some"
            continue
        inside = []
        for _, later in numbered:
            inside.append(later)
            # With a quote in front, a line reads as it does inside the open value.
            if '"' in later and not quotes.ends_open('"' + later):
                break
        else:
            raise ValueError(f"line {number} has an unclosed quote. {QUOTING_ADVICE}")
        signs = quotes.signs_of_rows(line, inside)
        span = f"the quote opened in line {number} closes in line {number + len(inside)}"
        if signs >= _CERTAIN:
            raise ValueError(f"{span}, which makes one row of several. {_BOTH_WAYS}")
        if signs >= _DOUBTFUL and doubt is None:
            doubt = f"{span}, so lines that look like rows count as one"
    if doubt:
        warnings.warn(f"In this log, {doubt}. {_BOTH_WAYS}", stacklevel=2)


class _Quotes:
    """Reads single lines by the rules that pandas applies to this file."""

    def __init__(self, layout: Layout, positions: dict[str, int]) -> None:
        self._layout = layout
        self._positions = positions
        self._separator = re.compile(separator_pattern(layout.separator))
        edge = r" \t" if layout.separator == WHITESPACE else re.escape(layout.separator[0])
        # Group 1 is the closing quote, and group 2 any text between it and the separator.
        self._value = re.compile(rf'(?<![^{edge}]) *"[^"]*(?:""[^"]*)*("|\Z)([^{edge}]*)')
        cell = rf'(?:"[^"{edge}]*"|[^"{edge}]*)'
        self.all_close_in_their_cell = re.compile(rf"{cell}(?:[{edge}]{cell})*\n?").fullmatch

    def ends_open(self, line: str) -> bool:
        values = self._value.findall(line)
        return bool(values) and not values[-1][0]

    def shifts_columns(self, line: str) -> bool:
        """Whether the line has all its values only without quotes, and a read one is affected."""
        cells = self._separator.split(line)
        if len(cells) != len(self._layout.header):
            return False
        return any(map(self.ends_open, cells[: max(self._positions.values()) + 1]))

    def signs_of_rows(self, first: str, inside: list[str]) -> int:
        """Counts what prose rarely has, for the line inside a quote that is most like a row."""
        # No CSV writer puts text after a closing quote, and few people type tabs.
        is_malformed = bool(self._value.findall('"' + inside[-1])[0][1].strip())
        shared = 2 * is_malformed + (self._layout.separator == "\t")
        width = len(self._layout.header)
        rows = [self._separator.split(line) for line in inside]
        if not shared and all(len(row) < width for row in rows):
            return 0
        first_row = self._separator.split(first)
        first_ids = self._ids(first_row)
        # An id that opens the quote spans lines, which `number_ids` refuses.
        if not all(first_ids) or any(map(self.ends_open, first_ids)):
            return 0
        signs = 0
        for row in rows:
            if all(ids := self._ids(row)):
                has_every_column = min(len(first_row), len(row)) >= width
                has_like_ids = list(map(_look, first_ids)) == list(map(_look, ids))
                signs = max(signs, shared + has_every_column + has_like_ids)
        return signs

    def _ids(self, cells: list[str]) -> list[str]:
        padded = cells + [""] * len(self._layout.header)
        ids = (padded[self._positions[role]].rstrip() for role in ("user", "item"))
        return [re.sub(r'^ *"(.*)"$', r"\1", id_) for id_ in ids]


def _look(id_: str) -> tuple[bool, bool]:
    return bool(re.search(r"\d", id_)), bool(re.search(r'[\s"]', id_))
