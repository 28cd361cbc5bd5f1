"""Tells quoted values from stray quotes, between which any CSV parser silently swallows rows.

`csv`'s strict mode is no substitute: it refuses the harmless `"Boils" fast`, and accepts rows that
are lost between `"Boils` and `tall 9"`.
"""

import re
from collections.abc import Iterable

from tfrs_logq.datasets._csv_header import Header, separator_regex
from tfrs_logq.datasets._options import WHITESPACE

QUOTING_ADVICE = "If quotes are plain text in this file, set quoting=False (--quoting none)."
_BOTH_WAYS = f"{QUOTING_ADVICE} If they enclose values, set quoting=True (--quoting minimal)."
_IN_QUOTES = r'[^"]*(?:""[^"]*)*'
# What `endings` finds for a quoted value that runs on past the end of its line.
_UNCLOSED = ("", "")
_opens_quote = re.compile(f' *"{_IN_QUOTES}').fullmatch


def check_quotes(lines: Iterable[str], header: Header, num_read: int) -> None:
    """Raises where quotes seem to swallow rows, or to join the first `num_read` columns."""
    split, width = re.compile(separator_regex(header.separator)).split, len(header.columns)
    sep = r" \t" if header.separator == WHITESPACE else re.escape(header.separator[0])
    # For each quoted value: its closing quote, if any, and the text from there to the separator.
    endings = re.compile(rf'(?<![^{sep}]) *"{_IN_QUOTES}("|\Z)([^{sep}]*)').findall
    # Most lines have no separator between quotes, and this passes them quickly.
    simple_field = rf'(?:"[^"{sep}]*"|[^"{sep}]*)'
    is_simple = re.compile(rf"{simple_field}(?:[{sep}]{simple_field})*\n?").fullmatch
    has_space = re.compile(f"[{sep}] ").search

    def is_row(text: str, is_padded: bool) -> bool:
        """Prose has a space after each comma, which a row has only in a padded file."""
        fields = split(text.rstrip("\n"))
        is_as_wide = len(fields) >= width and not any(fields[width:])
        return is_as_wide and (is_padded or not has_space(text))

    numbered = enumerate(lines, start=header.line + 1)
    for number, first in numbered:
        if '"' not in first or is_simple(first):
            continue
        is_padded = bool(has_space(first.partition('"')[0]))
        if _UNCLOSED not in endings(first):
            if is_row(first, is_padded) and any(map(_opens_quote, split(first)[:num_read])):
                raise ValueError(
                    f"line {number} has too few values, as quotes join some. {_BOTH_WAYS}"
                )
            continue
        later = []
        for _, last in numbered:
            later.append(last)
            # This line starts inside an open quote, so we put a quote in front before parsing it.
            if '"' in last and _UNCLOSED not in endings('"' + last):
                break
        else:
            raise ValueError(f"line {number} has an unclosed quote. {QUOTING_ADVICE}")
        inside = [*later[:-1], last.partition('"')[0]]
        # No CSV writer puts text after a closing quote.
        is_malformed = bool(endings('"' + last)[0][1].strip())
        if (
            any(is_row(line, is_padded) for line in inside)
            or (is_row(first, is_padded) and is_row(last, is_padded))
            or (is_malformed and len(split(last)) >= num_read)
        ):
            raise ValueError(
                f"the quote opened in line {number} closes in line {number + len(later)}, which "
                f"makes one row of lines that look like several. {_BOTH_WAYS}"
            )
