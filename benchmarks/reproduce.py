"""Trains on a benchmark split and scores it: python benchmarks/reproduce.py EXPERIMENT FOLDER"""

import argparse
import dataclasses
import json
import statistics
import time

import numpy as np
from factorization import Settings, compiled_model, shuffled_batches
from splits import Split, positions, read_split

from tfrs_logq.evaluation import evaluate

ALL_LOSSES = ("stock", "stock-q", "logq", "no-positive", "refined", "bilateral")
SOURCES = ("batch", "streaming", "mixed", "uniform", "all", "queue", "queue-ids")
# Chosen with --validate: "random" for MovieLens, and "last" for Yelp.
ML1M = Settings(
    "bilateral",
    temperature=0.16,
    negative_weight=1.09,
    learning_rate=0.008,
    weight_decay=0.3,
    activity_power=-0.4,
    epochs=20,
)
YELP = Settings(
    "bilateral",
    "mixed",
    temperature=0.13,
    negative_weight=1.15,
    learning_rate=0.02,
    weight_decay=0.1,
    recency=1.5,
    epochs=16,
)
# In-batch negatives and small batches, which the stock task can afford.
SHORT_ML1M = dataclasses.replace(ML1M, batch_size=1024, epochs=3, learning_rate=0.01)
SHORT_YELP = dataclasses.replace(YELP, negatives="batch", batch_size=2048, epochs=2)
EXPERIMENTS = {
    "ml1m": [ML1M],
    "yelp": [YELP],
    "ml1m-losses": [dataclasses.replace(SHORT_ML1M, loss=loss) for loss in ALL_LOSSES],
    "yelp-losses": [dataclasses.replace(SHORT_YELP, loss=loss) for loss in ALL_LOSSES],
    "negatives": [
        dataclasses.replace(SHORT_ML1M, loss="refined", negatives=source) for source in SOURCES
    ],
}


def held_out(split: Split, part: str) -> Split:
    """Training rows in the place of the test rows: a random tenth, or each user's last 15%."""
    if part == "random":
        chosen = np.random.default_rng(0).random(len(split.train)) < 0.1
    else:
        chosen = positions(split.train) > 0.85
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
    parser.add_argument(
        "--validate",
        nargs="?",
        const="random",
        choices=["random", "last"],
        help="score these training rows, and leave the test split alone",
    )
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    split = read_split(args.folder)
    split = held_out(split, args.validate) if args.validate else split
    print("| loss | negatives | recall@20 | NDCG@20 | coverage@20 | seconds |")
    for preset in EXPERIMENTS[args.experiment]:
        settings = dataclasses.replace(preset, **args.set)
        results = [run(split, dataclasses.replace(settings, seed=s)) for s in range(args.seeds)]
        scores = [summary(results, f"{name}@20") for name in ("recall", "ndcg", "coverage")]
        seconds = statistics.mean(result["seconds"] for result in results)
        cells = [settings.loss, settings.negatives, *scores, f"{seconds:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
