"""Trains a next-item model and scores it: python benchmarks/next_item.py FILE FOLDER"""

import argparse
import dataclasses
import json
import math
import time
from pathlib import Path

import attention
import keras
import numpy as np

from tfrs_logq import datasets, evaluation
from tfrs_logq.datasets import Interactions
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import TwoTower

LOSSES = ("uncorrected", "corrected", "exact")


@dataclasses.dataclass(frozen=True)
class Settings:
    loss: str = "corrected"
    # The rate warms up over the first 2% of them, and then falls to zero.
    epochs: int = 6
    length: int = 50
    rows: int = 64
    # This many of the user's items from before a window are not its negatives.
    num_seen: int = 200
    learning_rate: float = 0.004
    weight_decay: float = 0.1
    dropout: float = 0.2
    seed: int = 0


def hold_out_last(log: Interactions) -> tuple[Interactions, Interactions]:
    rest, last = datasets.split(log, by="last", unit="row")
    return rest, last


def before_windows(inputs: np.ndarray, users: np.ndarray, count: int, padding: int) -> np.ndarray:
    """[S, count]: the items that precede each window of `datasets.sequences`, among padding."""
    is_real = inputs != padding
    starts = np.cumsum(is_real.sum(1)) - is_real.sum(1)
    slots = starts[:, None] - np.arange(count, 0, -1)
    is_own = slots >= starts[np.searchsorted(users, users), None]
    return np.where(is_own, inputs[is_real].take(slots, mode="clip"), padding)


def train(log: Interactions, settings: Settings, folder: Path) -> TwoTower:
    """It saves to `folder` after each epoch, and resumes from there."""
    _claim(folder, settings)
    keras.utils.set_random_seed(settings.seed)
    inputs, targets, users = datasets.sequences(log, settings.length)
    padding = log.num_items
    counts = np.bincount(targets[targets != padding], minlength=log.num_items)
    frequency = ItemFrequency.from_counts(np.arange(log.num_items), counts)
    items = keras.layers.Embedding(log.num_items + 1, attention.WIDTH)
    model = TwoTower(
        attention.encoder(items, settings.length, settings.dropout),
        items,
        None if settings.loss == "uncorrected" else frequency,
        negatives="all" if settings.loss == "exact" else "batch",
        padding_id=padding,
    )
    steps = settings.epochs * math.ceil(len(inputs) / settings.rows)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, 0.98 * steps, warmup_target=settings.learning_rate, warmup_steps=0.02 * steps
    )
    optimizer = keras.optimizers.AdamW(rate, settings.weight_decay, beta_2=0.98)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    model.compile(optimizer)
    y = {"item_ids": targets}
    if settings.num_seen:
        y["exclude_ids"] = before_windows(inputs, users, settings.num_seen, padding)
    backup = keras.callbacks.BackupAndRestore(folder / "backup", delete_checkpoint=False)
    model.fit(inputs, y, settings.rows, settings.epochs, verbose=2, callbacks=[backup])
    return model


def score(
    model: TwoTower, known: Interactions, held_out: Interactions, length: int
) -> tuple[float, float]:
    """HR@10 and NDCG@10 of each user's held-out item, among all items but the known ones."""
    queries = model.embed_queries(datasets.histories(known, length), batch_size=128)
    items = model.embed_items(np.arange(known.num_items))
    metrics = evaluation.evaluate(queries, items, held_out.pairs, exclude=known.pairs, ks=[10])
    return metrics["hit_rate@10"], metrics["ndcg@10"]


def _claim(folder: Path, settings: Settings) -> None:
    record, wanted = folder / "settings.json", dataclasses.asdict(settings)
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(wanted))
    elif (found := json.loads(record.read_text())) != wanted:
        raise ValueError(f"{folder} holds a run with other settings, {found}. Give a new folder.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="lines of `user item`, each user's in time order")
    parser.add_argument("folder", type=Path, help="for checkpoints; the same command resumes")
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=[Settings.loss])
    parser.add_argument("--validate", action="store_true", help="leave the test split alone")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    known, test = hold_out_last(datasets.load(args.file, separator=" ", header=False))
    training, validation = hold_out_last(known)
    splits = {"validation": (training, validation)}
    if not args.validate:
        splits["test"] = known, test
    lines = ["| loss | split | HR@10 | NDCG@10 | CPU seconds of training in this call |"]
    for loss in args.losses:
        settings, start = Settings(loss, **args.set), time.process_time()
        model = train(training, settings, args.folder / loss)
        seconds = time.process_time() - start
        for name, parts in splits.items():
            hit_rate, ndcg = score(model, *parts, settings.length)
            lines.append(f"| {loss} | {name} | {hit_rate:.4f} | {ndcg:.4f} | {seconds:.0f} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
