"""Writing a file or a folder over an older one, whole or not at all."""

import contextlib
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path


def is_replaceable(path: object) -> bool:
    """False for a stream, a URL, and a device or a pipe."""
    if not isinstance(path, str | os.PathLike) or "://" in str(path):
        return False
    return os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write to. What is there when the block ends takes the place of `path`."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # A rename works only within one file system, and a folder may be a mount point.
    beside = target if target.is_dir() else target.parent
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=beside) as folder:
        draft = Path(folder, "new", Path(path).name or "folder")
        draft.parent.mkdir()
        yield draft
        for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
            with file.open("rb+") as opened:
                os.fsync(opened.fileno())
        if draft.is_dir() and target.is_dir():
            _swap_entries(draft, target, Path(folder))
            return
        if target.exists():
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
