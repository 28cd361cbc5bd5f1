"""Keeps a search's trials and models on disk, and ties them to their data and settings."""

import hashlib
import itertools
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import optuna
from optuna.storages import journal

from tuning.rankers import Run

# Raised whenever stored trials no longer compare with new ones. The first format had no number.
FORMAT = "2"


class SearchFolder:
    def __init__(self, path: Path, identity: Mapping[str, object]) -> None:
        """Raises, and changes nothing, if the search in `path` began with another `identity`."""
        self._path = path
        record, given = path / "identity.json", {key: str(v) for key, v in identity.items()}
        if record.exists():
            stored = json.loads(record.read_text())
            if stored.get("format") != FORMAT:
                raise ValueError(
                    f"{path} holds a search by another version of this script, whose trials do "
                    "not compare with this one's. Choose another --output."
                )
            changes = [
                f"{key} was {stored.get(key)} and is now {value}"
                for key, value in given.items()
                if stored.get(key) != value
            ]
            if changes:
                raise ValueError(
                    f"{path} holds a search on other data or settings: {'; '.join(changes)}. "
                    "Repeat the first command to resume it, or choose another --output."
                )
        else:
            path.mkdir(parents=True, exist_ok=True)
            draft = path / "identity.part"
            draft.write_text(json.dumps({"format": FORMAT, **given}, indent=2))
            draft.replace(record)
        _keep_whole_records(path / "trials.log")

    def study(self, name: str) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        log = journal.JournalFileBackend(str(self._path / "trials.log"))
        storage = optuna.storages.JournalStorage(log)
        return optuna.create_study(
            storage=storage, study_name=name, direction="maximize", load_if_exists=True
        )

    def save(self, slot: str, key: str, run: Run) -> None:
        """Replaces the model in `slot`. `key` stands for all that it was trained from."""
        draft = self._path / "model.part"
        with draft.open("wb") as file:
            np.savez(file, key=key, users=run.users, items=run.items, seconds=run.seconds)
        draft.replace(self._file(slot))

    def load(self, slot: str, key: str) -> Run | None:
        if not self._file(slot).exists():
            return None
        with np.load(self._file(slot)) as stored:
            run = Run(stored["users"], stored["items"], float(stored["seconds"]))
            return run if stored["key"] == key else None

    def _file(self, slot: str) -> Path:
        return self._path / f"model-{digest(slot)}.npz"


def _keep_whole_records(log: Path) -> None:
    """A command that died while it wrote has left half a record, and its lock."""
    log.with_suffix(".log.lock").unlink(missing_ok=True)
    with log.open("a+b") as file:
        file.seek(0)
        file.truncate(sum(map(len, itertools.takewhile(_is_whole, file))))


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")


def digest(*parts: np.ndarray | str) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(
            hashlib.sha256(part.encode() if isinstance(part, str) else part.tobytes()).digest()
        )
    return total.hexdigest()[:16]
