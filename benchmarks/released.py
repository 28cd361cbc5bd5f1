"""An earlier commit's package, imported beside this one so that both are timed in one run."""

import functools
import importlib
import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from types import ModuleType

LAST_RELEASE = "b3bcf27"
_NAME = "tfrs_logq"


@functools.cache
def package(commit: str = LAST_RELEASE) -> ModuleType:
    """Needs a git clone. Only modules that the package imports by itself are usable."""
    archive = subprocess.run(
        ["git", "archive", commit, _NAME],
        cwd=Path(__file__).parents[1],
        check=True,
        capture_output=True,
    )
    folder = tempfile.TemporaryDirectory()
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder.name, filter="data")
    current = _take_modules()
    sys.path.insert(0, folder.name)
    try:
        module = importlib.import_module(_NAME)
    finally:
        sys.path.remove(folder.name)
        _take_modules()
        sys.modules.update(current)
    # AutoGraph reads the source later, so the folder has to last.
    vars(module)["_folder"] = folder
    return module


def _take_modules() -> dict[str, ModuleType]:
    return {
        name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == _NAME
    }
