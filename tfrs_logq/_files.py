"""Writing a file or a folder over an older one, whole or not at all."""

import contextlib
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

UNFINISHED = ".unfinished-"
_SPARE_BYTES = 2**20


def is_replaceable(path: object) -> bool:
    """False for a stream, a URL, and a device or a pipe."""
    if not isinstance(path, str | os.PathLike) or "://" in str(path):
        return False
    return os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)


def nearest(folder: Path) -> Path:
    """The folder itself, or the closest one above it that exists."""
    return next(filter(Path.exists, (folder, *folder.absolute().parents)))


def require_writable(folder: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=nearest(folder)).close()
    except OSError as error:
        raise OSError(f"Nothing can be written to {folder}: {error.strerror}.") from error


def size_of(weights: list[Any]) -> int:
    """About how many bytes they take. Keras 2 also lists vocabularies, which have no shape."""
    shapes = (getattr(weight, "shape", ()) for weight in weights)
    return sum(4 * math.prod(size or 1 for size in shape) for shape in shapes)


def require_room(folder: str | os.PathLike[str], size: int) -> None:
    """HDF5 crashes the process if the disk fills up."""
    if (free := shutil.disk_usage(folder).free) < (needed := size + _SPARE_BYTES):
        raise OSError(
            f"The disk of {Path(folder).parent} has {free / 2**20:,.1f} MiB free, and saving needs "
            f"{needed / 2**20:,.1f} MiB."
        )


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], size: int = 0) -> Iterator[Path]:
    """Gives a path for about `size` bytes. When the block ends, it takes the place of `path`."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # A rename works only within one file system, and a folder may be a mount point.
    beside = target if target.is_dir() else target.parent
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=beside) as folder:
        draft = Path(folder, "new", Path(path).name or "folder")
        draft.parent.mkdir()
        require_room(folder, size)
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with file.open("rb+") as opened:
                os.fsync(opened.fileno())
        if draft.is_dir() and target.is_dir():
            _swap_entries(draft, target, Path(folder))
            return
        # There may be no older file, and some network file systems have no modes.
        with contextlib.suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)


def _swap_entries(draft: Path, target: Path, trash: Path) -> None:
    """Leaves the folder's other files. All old entries go first, so that it never holds a mix."""
    names = sorted(os.listdir(draft), key=lambda name: name == "saved_model.pb")
    old = [name for name in reversed(names) if (target / name).exists()]
    moves = [(target / name, trash / name) for name in old]
    moves += [(draft / name, target / name) for name in names]
    with contextlib.ExitStack() as undo:
        for source, destination in moves:
            source.replace(destination)
            undo.callback(destination.replace, source)
        undo.pop_all()


def zip_folder(folder: Path, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.write(file, file.relative_to(folder))
    shutil.rmtree(folder)
