"""Keeps a search's trials and models on disk, and ties them to their data and settings."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import optuna
from optuna.storages import journal

from tuning.trainer import Run


class SearchFolder:
    def __init__(self, path: Path, identity: Mapping[str, object]) -> None:
        """Raises, and changes nothing, if the search in `path` began with another `identity`."""
        self._path = path
        record, given = path / "identity.json", {key: str(v) for key, v in identity.items()}
        if record.exists():
            stored = json.loads(record.read_text())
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
            draft.write_text(json.dumps(given, indent=2))
            draft.replace(record)

    def study(self, name: str) -> optuna.Study:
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


def digest(*parts: np.ndarray | str) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(
            hashlib.sha256(part.encode() if isinstance(part, str) else part.tobytes()).digest()
        )
    return total.hexdigest()[:16]
