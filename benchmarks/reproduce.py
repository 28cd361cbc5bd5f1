"""Trains on a benchmark split and scores it: python benchmarks/reproduce.py EXPERIMENT FOLDER"""

import argparse
import dataclasses
import json
import statistics
import time

import numpy as np
from factorization import Settings, compiled_model, shuffled_batches
from splits import Split, read_split

from tfrs_logq.evaluation import evaluate

ALL_LOSSES = ("stock", "stock-q", "logq", "no-positive", "refined", "bilateral")
EXPERIMENTS: dict[str, list[Settings]] = {}


def held_out(split: Split) -> Split:
    """A tenth of the training rows in the place of the test rows."""
    chosen = np.random.default_rng(0).random(len(split.train)) < 0.1
    return split._replace(train=split.train[~chosen], test=split.train[chosen])


def run(split: Split, settings: Settings) -> dict[str, float]:
    """The ranking metrics, and the seconds from building the model to having them."""
    start = time.perf_counter()
    model = compiled_model(split.train, split.num_users, split.num_items, settings)
    model.fit(shuffled_batches(split.train, settings.batch_size), epochs=settings.epochs, verbose=0)
    scores = evaluate(*model.embeddings(), split.test, exclude=split.train)
    return {**scores, "seconds": time.perf_counter() - start}


def summary(results: list[dict[str, float]], name: str) -> str:
    values = [result[name] for result in results]
    spread = f" ± {statistics.stdev(values):.4f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.4f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("folder", help="holds train.txt and test.txt")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--validate", action="store_true", help="leave the test split alone")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    split = read_split(args.folder)
    split = held_out(split) if args.validate else split
    print("| loss | negatives | recall@20 | NDCG@20 | coverage@20 | seconds |")
    for preset in EXPERIMENTS[args.experiment]:
        settings = dataclasses.replace(preset, **args.set)
        results = [run(split, dataclasses.replace(settings, seed=s)) for s in range(args.seeds)]
        scores = [summary(results, f"{name}@20") for name in ("recall", "ndcg", "coverage")]
        seconds = statistics.mean(result["seconds"] for result in results)
        print(
            "",
            settings.loss,
            settings.negatives,
            *scores,
            f"{seconds:.0f} |",
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    main()
