"""Opens text files."""

import gzip
from pathlib import Path
from typing import TextIO

ENCODING_ADVICE = (
    "Give its encoding (--encoding), such as 'cp1252', 'latin-1' or 'utf-16', "
    "or load a pandas DataFrame."
)


def open_text(path: Path, encoding: str | None) -> TextIO:
    """Opens a plain or gzipped file, as UTF-8 unless told otherwise."""
    encoding = encoding or "utf-8-sig"
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding)
    return path.open(encoding=encoding)
