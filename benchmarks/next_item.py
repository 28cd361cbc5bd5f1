"""Trains and scores the recipe of `tfrs-logq fit`: python benchmarks/next_item.py LOG

As in the published protocol, each user's last item is the test and the one before it validation,
and neither is trained on. It prints a line of JSON for each seed, and then the means.
"""

import argparse
import json
import time
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfrs_logq import datasets, next_item
from tfrs_logq._search.dial import popularity_bias
from tfrs_logq.cli import log_flags
from tfrs_logq.next_item import _features, _model, _training
from tfrs_logq.next_item._validation import NDCG, Validation, item_counts

UNCORRECTED = {"frequency": None, "negatives": "batch", "num_uniform": None}
DIAL = (0.4, 0.6, 0.8, 1.0, 1.2)


def parts(log: datasets.Interactions) -> tuple[Validation, Validation]:
    train, validation, test = datasets.split(log, by="last", unit="row", validation=True)
    known = datasets.concat(train, validation)
    return Validation(train, validation.pairs), Validation(known, test.pairs)


def ndcg(part: Validation, vectors: tuple[Any, Any], bias: np.ndarray | None = None) -> float:
    return part.scores(*vectors, bias)[NDCG]


def run(
    log: datasets.Interactions,
    features: np.ndarray | None,
    settings: next_item.Settings,
    *,
    uncorrected: bool = False,
    tests: bool = True,
) -> dict[str, float]:
    validation, test = parts(log)
    counts = item_counts(validation.train)
    start, history = time.process_time(), []
    keras.utils.set_random_seed(settings.seed)
    features = None if features is None else _features.whitened(features, log.num_items)
    model = _model.build(
        validation.train, features, settings, **(UNCORRECTED if uncorrected else {})
    )
    bias = popularity_bias(counts, 1, model._head._temperature_now())
    sample = validation.sampled(settings.seed)
    of_sample = _training.embedder(model, sample)

    def score() -> float:
        # The uncorrected loss is at its best with the bias, so that decides when it stops.
        history.append(ndcg(sample, of_sample(), 0.8 * bias if uncorrected else None))
        return history[-1]

    _training.train(model, validation.train, settings, score, verbose=2)
    result = {"epoch": int(np.argmax(history)) + 1, "seconds": time.process_time() - start}
    vectors = _training.embedder(model, validation)()
    result["validation"] = ndcg(validation, vectors)
    if uncorrected:
        result["dial"] = max(DIAL, key=lambda weight: ndcg(validation, vectors, weight * bias))
    if tests:
        vectors = _training.embedder(model, test)()
        scores = test.scores(*vectors)
        result |= {"test": scores[NDCG], "most popular": test.most_popular()[NDCG]}
        result["coverage"] = scores["coverage@10"]
        if uncorrected:
            result["test with bias"] = ndcg(test, vectors, result["dial"] * bias)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--features", help="a table of item ids and numbers")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--uncorrected", action="store_true", help="plain in-batch softmax")
    parser.add_argument("--validate", action="store_true", help="leave the test split alone")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    log_flags.add_to(parser)
    args = parser.parse_args()

    log, features, results = log_flags.load(args.log, args), None, []
    if args.features:
        log, features = datasets.with_features(log, args.features)
    options = {"uncorrected": args.uncorrected, "tests": not args.validate}
    for seed in args.seeds:
        settings = next_item.Settings(seed=seed, **args.set)
        results.append(run(log, features, settings, **options))
        print(json.dumps(results[-1]), flush=True)
    print(pd.DataFrame(results).agg(["mean", "std"]).round(4).to_string())


if __name__ == "__main__":
    main()
