"""Compares LazyAdam with Adam: python benchmarks/lazy_accuracy.py DATA_SET FOLDER OUTPUT

Each gets its rate and decay on validation rows. Only its best model sees the test split. OUTPUT
keeps every trial, so that an interrupted run resumes.
"""

import argparse
import time
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from splits import Split, read_split, with_validation

from tfrs_logq import evaluation, frequency, layers, models, optimizers

WIDTH, BATCH, GOAL = 64, 1024, "ndcg@20"
LAZY, NO_MOMENTUM, DENSE = "LazyAdam", "LazyAdam, beta_1=0", "Adam"
OPTIMIZERS = {
    NO_MOMENTUM: partial(optimizers.LazyAdam, beta_1=0),
    DENSE: keras.optimizers.Adam,
    LAZY: optimizers.LazyAdam,
}


class Preset(NamedTuple):
    temperature: float
    epochs: int
    # Each optimizer's pairs of rate and decay. A lazy row is decayed less often, so it needs more.
    trials: dict[str, list[tuple[float, float]]]


PRESETS = {
    "electronic": Preset(
        temperature=0.2,
        epochs=8,
        trials={
            NO_MOMENTUM: [(0.03, 3.0), (0.03, 10.0), (0.06, 3.0)],
            DENSE: [(0.01, 0.1), (0.01, 0.3), (0.03, 0.1), (0.03, 0.3), (0.03, 1.0), (0.1, 0.3)],
            LAZY: [(0.03, 1.0), (0.03, 3.0), (0.1, 1.0), (0.1, 3.0), (0.03, 10.0)],
        },
    ),
    "gowalla": Preset(
        temperature=0.1,
        epochs=3,
        trials={
            NO_MOMENTUM: [(0.03, 3.0), (0.03, 10.0), (0.06, 3.0)],
            DENSE: [(0.03, 0.1), (0.03, 0.3)],
            LAZY: [(0.03, 1.0), (0.03, 3.0), (0.03, 10.0)],
        },
    ),
}


def train(
    split: Split, rows: np.ndarray, preset: Preset, name: str, rate: float, decay: float
) -> dict[str, Any]:
    keras.utils.set_random_seed(0)
    sizes = split.num_users, split.num_items
    users, items = (layers.IdEmbedding(size, WIDTH, normalize=True) for size in sizes)
    counts = frequency.ItemFrequency()
    counts.adapt(rows[:, 1])
    model = models.TwoTower(users, items, counts, temperature=preset.temperature)
    steps = len(rows) // BATCH
    schedule = keras.optimizers.schedules.CosineDecay(rate, preset.epochs * steps)
    model.compile(OPTIMIZERS[name](schedule, weight_decay=decay))
    # Whole batches only, which compile once.
    rows = np.random.default_rng(0).permutation(rows)[: steps * BATCH]
    start = time.process_time()
    model.fit(*rows.T, batch_size=BATCH, epochs=preset.epochs, verbose=0)
    return {
        "seconds": time.process_time() - start,
        "users": model.embed_queries(np.arange(split.num_users)),
        "items": model.embed_items(np.arange(split.num_items)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", choices=PRESETS)
    parser.add_argument("folder", help="holds the published train and test files")
    parser.add_argument("output", type=Path)
    parser.add_argument("--validation", action="store_true", help="leaves the test split unseen")
    args = parser.parse_args()

    preset, split = PRESETS[args.data_set], read_split(args.folder)
    rows, held_out = with_validation(split.train, 0)
    args.output.mkdir(parents=True, exist_ok=True)

    def trial(name: str, rate: float, decay: float) -> dict[str, Any]:
        path = args.output / f"{args.data_set}-{name}-{rate}-{decay}.npz"
        if not path.exists():
            run = train(split, rows, preset, name, rate, decay)
            score = evaluation.evaluate(run["users"], run["items"], held_out, rows)[GOAL]
            np.savez(path, score=score, rate=rate, decay=decay, **run)
        run = dict(np.load(path))
        print(f"{name}, {rate}, {decay}: {run['score']:.4f} in {run['seconds']:.0f} s", flush=True)
        return run

    best = {
        name: max((trial(name, *pair) for pair in pairs), key=itemgetter("score"))
        for name, pairs in preset.trials.items()
    }
    if args.validation:
        return
    tests = {
        name: evaluation.per_query(run["users"], run["items"], split.test, rows)
        for name, run in best.items()
    }
    print("| optimizer | rate | decay | validation | test NDCG@20 | CPU seconds |")
    for name, run in best.items():
        chosen = f"{name} | {run['rate']} | {run['decay']} | {run['score']:.4f}"
        print(f"| {chosen} | {np.nanmean(tests[name][GOAL]):.4f} | {run['seconds']:.0f} |")
    for name in LAZY, NO_MOMENTUM:
        print(f"{name} less {DENSE}:", evaluation.compare(tests[name], tests[DENSE])[GOAL])


if __name__ == "__main__":
    main()
