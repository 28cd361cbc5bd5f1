"""Compares LazyAdam with Adam: python benchmarks/lazy_accuracy.py DATA_SET FOLDER OUTPUT

Adam gets its rate and decay on validation rows, and LazyAdam runs with the same. OUTPUT keeps every
run, so that an interrupted search resumes and another back end reuses Adam's runs.
"""

import argparse
import time
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from splits import Split, read_split, with_validation

from tfrs_logq import evaluation, frequency, layers, models, optimizers
from tfrs_logq._keras.platform import IS_KERAS_3, keras

WIDTH, BATCH, GOAL = 64, 1024, "ndcg@20"
DENSE, LAZY = "Adam", f"LazyAdam on {keras.backend.backend() if IS_KERAS_3 else 'Keras 2'}"
OPTIMIZERS = {DENSE: keras.optimizers.Adam, LAZY: optimizers.LazyAdam}


class Preset(NamedTuple):
    temperature: float
    epochs: int
    trials: list[tuple[float, float]]  # of a rate and a decay


PRESETS = {
    "electronic": Preset(
        0.2, 8, [(0.01, 0.1), (0.01, 0.3), (0.03, 0.1), (0.03, 0.3), (0.03, 1.0), (0.1, 0.3)]
    ),
    "gowalla": Preset(0.1, 3, [(0.03, 0.1), (0.03, 0.3)]),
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
    parser.add_argument("--settings", nargs=2, type=float, help="a rate and a decay, for no search")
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

    trials = [args.settings] if args.settings else preset.trials
    dense = max((trial(DENSE, *pair) for pair in trials), key=itemgetter("score"))
    lazy = trial(LAZY, float(dense["rate"]), float(dense["decay"]))
    tests = [evaluation.per_query(x["users"], x["items"], split.test, rows) for x in (lazy, dense)]
    for name, test in zip((LAZY, DENSE), tests, strict=True):
        print(f"{name}: test NDCG@20 {np.nanmean(test[GOAL]):.4f}")
    print("The difference:", evaluation.compare(*tests)[GOAL])


if __name__ == "__main__":
    main()
