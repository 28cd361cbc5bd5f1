"""One spelling for each id, in a log, in a request and from day to day."""

import re
import unicodedata

_INTEGER = re.compile(r"-?[0-9]+")


def spelled(text: str) -> str:
    """Gives "12" for "12.0", as pandas writes a column with a gap, and one form of an accent."""
    if text.endswith(".0") and _INTEGER.fullmatch(text[:-2]):
        return text[:-2]
    return unicodedata.normalize("NFC", text)


def other_spelling(text: str) -> str:
    """The one that is not `spelled`'s, which a stored model or folder may hold."""
    text = spelled(text)
    return f"{text}.0" if _INTEGER.fullmatch(text) else unicodedata.normalize("NFD", text)
