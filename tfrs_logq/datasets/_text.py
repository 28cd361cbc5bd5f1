"""Opens text files, packed or not."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import TextIO

ENCODING_ADVICE = (
    "Give its encoding (--encoding), such as 'cp1252', 'latin-1' or 'utf-16', "
    "or load a pandas DataFrame."
)
UNPACKING_ERRORS = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_COMPRESSIONS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


def unpacked_name(path: Path) -> Path:
    """The name that tells the file's format."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return Path(_only_file(archive))
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def open_text(path: Path, encoding: str | None) -> TextIO:
    """Opens a file as UTF-8, unless told otherwise."""
    encoding = encoding or "utf-8-sig"
    if path.suffix.lower() == ".zip":
        # The member keeps the file open after the archive is closed.
        with zipfile.ZipFile(path) as archive:
            try:
                return io.TextIOWrapper(archive.open(_only_file(archive)), encoding)
            except RuntimeError as error:  # A password, or a method that Python lacks.
                raise ValueError(f"{error}. Unpack it first.") from error
    return _COMPRESSIONS.get(path.suffix.lower(), io).open(path, "rt", encoding=encoding)


def _only_file(archive: zipfile.ZipFile) -> str:
    # macOS adds a folder of metadata to each archive.
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
    names = [name for name in names if not name.endswith(("/", ".DS_Store"))]
    if len(names) != 1:
        raise ValueError(
            f"the archive holds {len(names)} files, {names[:10]}; expected one. Unpack it first."
        )
    return names[0]
