"""What a recommender remembers of its training, for the sake of an ONNX export."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrs_logq._keras import feeds, id_words

_ARRAYS = ("id_words", "counts")


@dataclasses.dataclass(frozen=True)
class TrainingRecord:
    """The names of the fields are a saved format."""

    id_words: np.ndarray  # the ids of the item table; empty if it has none of its own
    counts: np.ndarray  # for each item of the catalogue; empty if nothing was counted
    total: float | None  # of all training rows, also those of items outside the catalogue
    num_rows: int | None  # of the item table, if there is one
    table_name: str | None  # likewise
    temperature: float
    popularity: float
    layouts: dict[str, Any]  # from `_histories.observe`

    @property
    def item_ids(self) -> np.ndarray | None:
        """The id of each row of the item table."""
        if self.num_rows is None or not self.id_words.size:
            return None
        return id_words.decoded(self.id_words, self.num_rows)

    def is_item_table(self, table: Any) -> bool:
        """For a table of the recommender's copy of the query tower."""
        return (table.name, table.embeddings.shape[0]) == (self.table_name, self.num_rows)

    def save(self, store: Any) -> None:
        plain = {name: value for name, value in vars(self).items() if name not in _ARRAYS}
        store["facts"] = np.frombuffer(json.dumps(plain).encode(), np.uint8)
        for name in _ARRAYS:
            store[name] = getattr(self, name)


def of_table(table: Any) -> dict[str, Any]:
    """The fields that describe the table which the item tower starts with, or its absence."""
    has_ids = table is not None and feeds.has_own_ids(table)
    return {
        "id_words": table._held_words() if has_ids else np.zeros(0, np.int32),
        "num_rows": None if table is None else int(table.embeddings.shape[0]),
        "table_name": None if table is None else table.name,
    }


def load(store: Mapping[str, Any]) -> TrainingRecord | None:
    """None for a file of version 0.1.0."""
    if "facts" not in list(store.keys()):
        return None
    plain = json.loads(np.asarray(store["facts"]).tobytes())
    return TrainingRecord(**plain | {name: np.asarray(store[name]) for name in _ARRAYS})
