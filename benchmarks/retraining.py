"""A warm start against training from scratch, on MovieLens: python benchmarks/retraining.py

The log is cut by date. Yesterday's model knows the rows before the first cut, today's those before
the second, and both predict each later row from the user's 20 ratings before it.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from tfrs_logq import datasets, evaluation, layers, models, optimizers

LENGTH, WIDTH, TEMPERATURE, BATCH_SIZE = 20, 32, 0.1, 1024
RATES, WARM_RATES = (0.003, 0.01, 0.03), (0.001, 0.003, 0.01, 0.03)
# Shares of the rows, by date: the end of yesterday's log, of today's, and of the rows to predict.
VALIDATION, TEST = (0.6, 0.7, 0.8), (0.8, 0.9, 1.0)


class Rows(NamedTuple):
    """In the whole log's numbers."""

    histories: np.ndarray
    items: np.ndarray


class Day:
    """A model on one day's log, which numbers its items in a way of its own."""

    def __init__(self, log: datasets.Interactions, rows: Rows, rate: float) -> None:
        self.known = np.setdiff1d(np.c_[rows.histories, rows.items], log.num_items)
        self.number_of = np.full(log.num_items + 1, len(self.known))
        self.number_of[self.known] = np.arange(len(self.known))
        self.x, self.y = self.number_of[rows.histories], self.number_of[rows.items]
        items = layers.IdEmbedding(log.item_ids[self.known], WIDTH, normalize=True)
        pooled = [items, keras.layers.GlobalAveragePooling1D(), keras.layers.UnitNormalization()]
        self.model = models.TwoTower(keras.Sequential(pooled), items, temperature=TEMPERATURE)
        self.model.compile(optimizers.LazyAdam(rate))

    def fit(self, epochs: int, source: Path | None = None) -> float:
        """The seconds that it took, with the loading of `source`."""
        start = time.perf_counter()
        if source is not None:
            models.warm_start(self.model, source)
        self.model.fit(self.x, self.y, batch_size=BATCH_SIZE, epochs=epochs, verbose=0)
        return time.perf_counter() - start

    def ndcg(self, rows: Rows) -> float:
        # A history of unknown items has no mean. Its scores all tie, which counts as a miss.
        queries = np.nan_to_num(self.model.embed_queries(self.number_of[rows.histories]))
        return self._ndcg_of(queries, self.model.embed_items(range(len(self.known))), rows)

    def popular_ndcg(self, rows: Rows) -> float:
        counts = np.bincount(self.y, minlength=len(self.known))
        return self._ndcg_of(np.ones((len(rows.items), 1)), counts[:, None], rows)

    def _ndcg_of(self, queries: np.ndarray, vectors: np.ndarray, rows: Rows) -> float:
        """An item that the model does not know is a miss."""
        candidates = np.zeros((len(self.number_of), vectors.shape[1]))
        candidates[self.known] = vectors
        numbers = np.arange(len(queries))
        seen = np.c_[np.repeat(numbers, LENGTH), rows.histories.ravel()]
        relevant = np.c_[numbers, rows.items]
        found = evaluation.evaluate(queries, candidates, relevant, seen, eligible=self.known)
        return found["ndcg@20"]


def cut(log: datasets.Interactions, shares: tuple[float, ...]) -> list[Rows]:
    """Yesterday's rows, today's, and those to predict."""
    histories, times = datasets.histories(log, LENGTH, per="row"), np.asarray(log.timestamps)
    first, second, third = np.quantile(times, shares)
    parts = times <= first, times <= second, (times > second) & (times <= third)
    has_past = histories[:, 0] != log.num_items
    return [Rows(histories[part & has_past], log.pairs[part & has_past, 1]) for part in parts]


def tune(log: datasets.Interactions, max_epochs: int, path: Path) -> tuple[float, int, float]:
    """The rate and the epochs for training from scratch, and the rate for a warm start."""
    yesterday, today, held_out = cut(log, VALIDATION)
    scratch, warm = {}, {}
    for rate in RATES:
        day = Day(log, today, rate)
        for epochs in range(1, max_epochs + 1):
            day.fit(1)
            scratch[rate, epochs] = round(day.ndcg(held_out), 4)  # Ties go to fewer epochs.
        print(f"validation at {rate}:", *(f"{v:.4f}" for k, v in scratch.items() if k[0] == rate))
    rate, epochs = max(scratch, key=scratch.__getitem__)
    (source := Day(log, yesterday, rate)).fit(epochs)
    source.model.save(path)
    for warm_rate in WARM_RATES:
        (day := Day(log, today, warm_rate)).fit(1, path)
        warm[warm_rate] = day.ndcg(held_out)
    print("validation, warm:", *(f"{value:.4f} at {key}," for key, value in warm.items()))
    return rate, epochs, max(warm, key=warm.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--max-epochs", type=int, default=10)
    parser.add_argument(
        "--settings",
        type=float,
        nargs=3,
        metavar=("RATE", "EPOCHS", "WARM_RATE"),
        help="those that an earlier run chose, which skips the search",
    )
    arguments, log = parser.parse_args(), datasets.load("ml-small")
    yesterday, today, held_out = cut(log, TEST)
    results: dict[str, list[tuple[float, float]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "yesterday.keras")
        keras.utils.set_random_seed(0)
        rate, epochs, warm_rate = arguments.settings or tune(log, arguments.max_epochs, path)
        epochs = int(epochs)
        for seed in range(arguments.seeds):
            keras.utils.set_random_seed(seed)
            (source := Day(log, yesterday, rate)).fit(epochs)
            source.model.save(path)
            runs = {
                f"warm start, 1 epoch at {warm_rate}": (warm_rate, 1, path),
                f"from scratch, 1 epoch at {RATES[-1]}": (RATES[-1], 1, None),
                f"from scratch, {epochs} epochs at {rate}": (rate, epochs, None),
            }
            results.setdefault("yesterday's model", []).append((source.ndcg(held_out), 0))
            for name, (own_rate, own_epochs, start) in runs.items():
                seconds = (day := Day(log, today, own_rate)).fit(own_epochs, start)
                results.setdefault(name, []).append((day.ndcg(held_out), seconds))
    print(f"{len(held_out.items):,} test rows; items: {len(source.known):,}, {len(day.known):,}")
    print("| model | NDCG@20 | seconds |\n|---|---|---|")
    print(f"| most popular today | {day.popular_ndcg(held_out):.4f} | |")
    for name, runs_of_seeds in results.items():
        ndcgs, times = np.transpose(runs_of_seeds)
        spread = f" ± {ndcgs.std():.4f}" if len(ndcgs) > 1 else ""
        print(f"| {name} | {ndcgs.mean():.4f}{spread} | {times.mean():.1f} |")


if __name__ == "__main__":
    main()
