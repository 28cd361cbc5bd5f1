"""Compares the losses and the sources of negatives: python benchmarks/choices.py FOLDER

Each row chooses its temperature on validation rows, once with the popularity dial at 0 and once
together with the dial. All other settings are shared.
"""

import argparse
import functools
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

import tuning  # noqa: F401  # Chooses Keras 2 before TensorFlow loads.

# isort: split
import numpy as np
from splits import read_split, with_validation
from tuning import scores
from tuning.climbing import Axis, Point, climb
from tuning.methods import BY_NAME, Method, Settings
from tuning.rankers import GOAL, Run, goal
from tuning.stopwatch import Stopwatch
from tuning.trainer import Sizes, Trainer

SHARED = Settings(width=64, learning_rate=0.02, weight_decay=0.5, epochs=8, knob=1.15)
LOGQ = BY_NAME["LogQSoftmax"]
ROWS = [
    (replace(LOGQ, name="uncorrected", passes_q=False), SHARED),
    *((method, SHARED) for method in BY_NAME.values() if method.loss is not None),
    (LOGQ, replace(SHARED, negatives="mixed")),
    (LOGQ, replace(SHARED, negatives="all")),
]
TEMPERATURE = Axis("temperature", (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7), 0.25)
DIAL = Axis("popularity", [step / 5 for step in range(-5, 16)], 0.0)
SEEDS = range(3)


def cells(
    trainer: Trainer, method: Method, settings: Settings, validation: np.ndarray, test: np.ndarray
) -> list[str]:
    @functools.cache
    def trained(temperature: float, seed: int) -> Run:
        watch = Stopwatch(time.process_time)
        trainer.fit(method, replace(settings, temperature=temperature), seed, watch)
        return Run(*trainer.embeddings(), watch.seconds)

    def served(temperature: float, popularity: float, seed: int = 0) -> Run:
        return trained(temperature, seed).dialled(popularity, temperature, trainer.pairs)

    def score(temperature: float, popularity: float) -> float:
        return goal(served(temperature, popularity), validation, trainer.pairs)

    def best_dial(point: Point) -> tuple[Point, float]:
        return climb(lambda dial: score(point[0], dial[0]), [DIAL])

    plain, _ = climb(lambda point: score(point[0], 0.0), [TEMPERATURE])
    joint, _ = climb(lambda point: best_dial(point)[1], [TEMPERATURE])
    found = [method.name, settings.negatives]
    for temperature, popularity in (plain[0], 0.0), (joint[0], best_dial(joint)[0][0]):
        runs = [served(temperature, popularity, seed) for seed in SEEDS]
        result = scores.scored("", [scores.Entry(run, test, trainer.pairs) for run in runs], {})
        ndcg, coverage = result.scores[GOAL].mean(axis=1), result.over_seeds(scores.COVERAGE).mean
        found += [
            f"{temperature:g}, {popularity:g}",
            f"{ndcg.mean():.4f} ± {statistics.stdev(ndcg):.4f}",
            f"{coverage:.2f}",
        ]
    return [*found, f"{result.seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds the published train and test files")
    split = read_split(parser.parse_args().folder)
    train, validation = with_validation(split.train, draw=0)
    trainer = Trainer(train, Sizes(split.num_users, split.num_items, pairs_per_batch=1024))
    print("| loss | negatives |" + " temperature, dial | NDCG@20 | coverage@20 |" * 2 + " CPU s |")
    for method, settings in ROWS:
        row = cells(trainer, method, settings, validation, split.test)
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
