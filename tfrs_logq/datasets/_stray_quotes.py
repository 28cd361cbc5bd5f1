"""Tells quoted values from stray quotes, between which any CSV parser silently swallows rows.

`csv`'s strict mode is no substitute: it refuses the harmless `"Boils" fast`, and accepts rows that
are lost between `"Boils` and `tall 9"`.
"""

import re
import warnings
from collections.abc import Iterable

from tfrs_logq.datasets._csv_header import WHITESPACE, Header, separator_regex

QUOTING_ADVICE = "If quotes are plain text in this file, set quoting=False (--quoting none)."
_BOTH_WAYS = f"{QUOTING_ADVICE} If they enclose values, set quoting=True (--quoting minimal)."
_WARNING_SCORE, _ERROR_SCORE = 2, 3
_IN_QUOTES = r'[^"]*(?:""[^"]*)*'
_opens_quote = re.compile(f' *"{_IN_QUOTES}').fullmatch


def check_quotes(lines: Iterable[str], header: Header, positions: dict[str, int]) -> None:
    """Raises where quotes swallow rows of values, and warns once where they may."""
    split = re.compile(separator_regex(header.separator)).split
    sep = r" \t" if header.separator == WHITESPACE else re.escape(header.separator[0])
    # For each quoted value: its closing quote, if any, and the text from there to the separator.
    endings = re.compile(rf'(?<![^{sep}]) *"{_IN_QUOTES}("|\Z)([^{sep}]*)').findall
    # For speed: most lines have no separator between quotes.
    simple_field = rf'(?:"[^"{sep}]*"|[^"{sep}]*)'
    is_simple = re.compile(rf"{simple_field}(?:[{sep}]{simple_field})*\n?").fullmatch

    def ends_in_quotes(line: str) -> bool:
        return ("", "") in endings(line)

    num_read = max(positions.values()) + 1
    warning = None
    numbered = enumerate(lines, start=header.line + 1)
    for number, line in numbered:
        if '"' not in line or is_simple(line):
            continue
        first = split(line)
        if not ends_in_quotes(line):
            if len(first) == len(header.columns) and any(map(_opens_quote, first[:num_read])):
                warning = warning or (
                    f"line {number} has too few values, since a pair of quotes joins some"
                )
            continue
        later = []
        for _, line in numbered:
            later.append(split(line))
            # With a quote in front, a line reads as it does inside the open value.
            if '"' in line and not ends_in_quotes('"' + line):
                break
        else:
            raise ValueError(f"line {number} has an unclosed quote. {QUOTING_ADVICE}")
        _, after_quote = endings('"' + line)[0]
        score = _swallowed_row_score(first, later, after_quote, header, positions)
        span = f"the quote opened in line {number} closes in line {number + len(later)}"
        if score >= _ERROR_SCORE:
            raise ValueError(f"{span}, which makes one row of several. {_BOTH_WAYS}")
        if score >= _WARNING_SCORE:
            warning = warning or f"{span}, so lines that look like rows count as one"
    if warning:
        warnings.warn(f"In this log, {warning}. {_BOTH_WAYS}", stacklevel=2)


def _swallowed_row_score(
    first: list[str],
    later: list[list[str]],
    after_quote: str,
    header: Header,
    positions: dict[str, int],
) -> int:
    """Counts what prose rarely has, for the line inside a quote that is most like a row."""
    # No CSV writer puts text after a closing quote, and few people type tabs.
    base = 2 * bool(after_quote.strip()) + (header.separator == "\t")
    width = len(header.columns)
    if not base and max(map(len, later)) < width:
        return 0  # For speed: most prose ends here.
    first_ids = _ids(first, positions)
    # An id that opens the quote spans lines, which `number_ids` refuses.
    if not all(first_ids) or any(map(_opens_quote, first_ids)):
        return 0
    score = 0
    for row in later:
        if all(ids := _ids(row, positions)):
            has_every_column = min(len(first), len(row)) >= width
            score = max(score, base + has_every_column + (_style(ids) == _style(first_ids)))
    return score


def _ids(fields: list[str], positions: dict[str, int]) -> list[str]:
    ids = (fields[at] if at < len(fields) else "" for at in (positions["user"], positions["item"]))
    return [re.sub(r'^ *"(.*)"$', r"\1", id_.rstrip()) for id_ in ids]


def _style(ids: list[str]) -> list[tuple[bool, bool]]:
    return [(bool(re.search(r"\d", id_)), bool(re.search(r'[\s"]', id_))) for id_ in ids]
