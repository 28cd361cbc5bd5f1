"""Reads and writes the folder of an export, which is a saved format.

    recommender.json    The settings, the name of the current subfolder, and its files' checksums.
    export-<16 hex>/    One export's files, and `listing.json`, which names them.

An export is published by one rename: of `pending.json` in its subfolder to `recommender.json`. So
a subfolder that has no `pending.json` and is not the current one will never be used again.

Version 2 adds the files `counts_*` and the setting `weights`, which version 1 would ignore.
"""

import contextlib
import json
import os
import re
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

FORMAT, VERSION = "tfrs_logq.serving", 2
MANIFEST, _PENDING, _LISTING = "recommender.json", "pending.json", "listing.json"
_SUBFOLDER = re.compile(r"export-[0-9a-f]{16}")
_FILE = re.compile(r"[a-z0-9_]+\.(npy|onnx)")
# The checksum reads this much at each end of a file, so that a large export opens at once.
_CHECKED_BYTES = 2**21
# A smaller export is read, so that it outlasts a copy over its files, which ends a mapped one.
_MAPPED_FROM_BYTES = 2**27
# An export that has been writing for this long is taken to have been killed.
_ABANDONED_SECONDS = 6 * 3600

# By file name: an array for each `.npy` file, and bytes for the `.onnx` file.
Files = dict[str, Any]


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Files]:
    """The settings and the files of the current export. A large one is mapped, not read."""
    folder = Path(path)
    manifest = checked_manifest(folder)
    while True:
        try:
            subfolder, files = folder / manifest["subfolder"], manifest["files"]
            is_large = sum(size for size, _ in files.values()) >= _MAPPED_FROM_BYTES
            opened = {name: _opened(subfolder / name, files[name], is_large) for name in files}
            return manifest["settings"], opened
        except FileNotFoundError as error:
            # A newer export may have replaced this one since its manifest was read.
            stale, manifest = manifest, checked_manifest(folder)
            if manifest == stale:
                raise _damaged(folder, f"{error.filename} is missing") from error


def settings_of(folder: Path) -> dict[str, Any]:
    """Empty if the folder has no whole manifest."""
    with contextlib.suppress(OSError, ValueError):
        return checked_manifest(folder)["settings"]
    return {}


def is_subfolder(name: object) -> bool:
    return _SUBFOLDER.fullmatch(str(name)) is not None


def _damaged(folder: Path, reason: str) -> ValueError:
    return ValueError(f"The export in {folder} is damaged: {reason}. Copy or export it again.")


def _own_json(file: Path) -> dict[str, Any] | None:
    """None for a file that we did not write."""
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) and content.get("format") == FORMAT else None


def checked_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(
            f"There is no {folder / MANIFEST}. `path` must be a folder that was written by "
            '`recommender.export(path, format="onnx")`.'
        )
    manifest = _own_json(folder / MANIFEST)
    if manifest is None or not isinstance(manifest.get("version"), int):
        raise _damaged(folder, f"{MANIFEST} is not the JSON file of an export")
    if manifest["version"] > VERSION:
        raise ValueError(
            f"The export in {folder} has format version {manifest['version']}, and this tfrs_logq "
            f"reads up to version {VERSION}. Upgrade tfrs-logq on this machine."
        )
    subfolder, files = manifest.get("subfolder"), manifest.get("files")
    if not (is_subfolder(subfolder) and isinstance(files, dict) and _are_file_names(files)):
        raise _damaged(folder, f"{MANIFEST} names a path that is no part of an export")
    if manifest.pop("checksum", None) != _checksum(manifest):
        raise _damaged(folder, f"{MANIFEST} was changed after it was written")
    return manifest


def _are_file_names(names: object) -> bool:
    return isinstance(names, dict | list) and all(_FILE.fullmatch(str(name)) for name in names)


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest, sort_keys=True).encode())


def _stamp(file: BinaryIO) -> list[int]:
    """A file's size, and a checksum of its two ends."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    checksum = zlib.crc32(file.read(_CHECKED_BYTES))
    file.seek(max(file.tell(), size - _CHECKED_BYTES))
    return [size, zlib.crc32(file.read(), checksum)]


def _opened(path: Path, stamp: list[int], is_mapped: bool) -> Any:
    with path.open("rb") as file:
        if _stamp(file) != stamp:
            raise _damaged(path.parent.parent, f"{path} is cut short or changed")
    if path.suffix == ".onnx":
        return path.read_bytes()
    # A plain view, since every operation on a `memmap` costs more.
    return np.asarray(np.load(path, mmap_mode="r" if is_mapped else None, allow_pickle=False))


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raises if an export to `path` would replace something that is not an export."""
    folder = Path(path)
    if "://" in os.fspath(path):
        raise ValueError(f"An ONNX export needs a local folder, got {path!r}. Copy it afterwards.")
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"An export is a folder, but {folder} is a file.")
    if (folder / MANIFEST).exists() and _own_json(folder / MANIFEST) is None:
        raise FileExistsError(
            f"{folder / MANIFEST} is not the file of an earlier export, so it is not replaced. "
            "Remove it, or export to another folder."
        )


def write(path: str | os.PathLike[str], settings: dict[str, Any], files: Files) -> None:
    """Publishes a new export whole or not at all, and then deletes the earlier ones."""
    require_writable(path)
    folder = Path(path)
    subfolder = folder / f"export-{os.urandom(8).hex()}"
    subfolder.mkdir(parents=True)
    # An export with no counts keeps the version that older servers can read.
    version = VERSION if "weights" in settings else 1
    header = {"format": FORMAT, "version": version, "subfolder": subfolder.name}
    try:
        (subfolder / _PENDING).touch()
        _store(subfolder / _LISTING, _as_json({**header, "files": list(files)}))
        stamps = {name: _store(subfolder / name, content) for name, content in files.items()}
        manifest = {**header, "settings": settings, "files": stamps}
        # This mode does not create the file, which is gone if we were taken for abandoned.
        _store(subfolder / _PENDING, _as_json({**manifest, "checksum": _checksum(manifest)}), "r+b")
        _sync(subfolder)
        os.replace(subfolder / _PENDING, folder / MANIFEST)
    except BaseException:
        # An interrupt can also come just after the rename, and the export then stays.
        with contextlib.suppress(OSError):
            (subfolder / _PENDING).unlink()
            _delete(subfolder, list(files))
        raise
    _sync(folder)
    delete_unused(folder)


def delete_unused(folder: Path) -> None:
    for other in list(folder.iterdir()):
        # What cannot be deleted now, such as a mapped file on Windows, is left to the next export.
        with contextlib.suppress(OSError):
            _delete_if_unused(other)


def _as_json(content: Mapping[str, Any]) -> bytes:
    return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"


def _store(path: Path, content: Any, mode: str = "x+b") -> list[int]:
    file: Any
    with path.open(mode) as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            np.save(file, content, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())
        return _stamp(file)


def _sync(folder: Path) -> None:
    # Windows and some network file systems cannot sync a folder.
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        os.fsync(descriptor)


def _delete_if_unused(subfolder: Path) -> None:
    if not is_subfolder(subfolder.name) or subfolder.is_symlink():
        return
    listing = _own_json(subfolder / _LISTING) or {}
    if listing.get("subfolder") != subfolder.name or not _are_file_names(listing.get("files")):
        return
    pending = subfolder / _PENDING
    if pending.exists():
        if time.time() - pending.stat().st_mtime < _ABANDONED_SECONDS:
            return
        pending.unlink()
    # This is read last, because another export may have been published in the meantime.
    current = _own_json(subfolder.parent / MANIFEST)
    if current is not None and current.get("subfolder") != subfolder.name:
        _delete(subfolder, listing["files"])


def _delete(subfolder: Path, names: list[str]) -> None:
    """Raises, and leaves the subfolder, if that holds a file of someone else's."""
    for name in (*names, _LISTING):
        (subfolder / name).unlink(missing_ok=True)
    subfolder.rmdir()
