"""Recall for CiteULike's new articles: python benchmarks/citeulike.py FOLDER FEATURES

FOLDER has `train.csv`, `vali.csv` and `test.csv`, and FEATURES is a table of article numbers and
title vectors. Only the articles of the scored part are ranked, and none has a training row.
"""

import argparse
import dataclasses
import json
import math
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from tfrs_logq import datasets, evaluation, layers, models
from tfrs_logq._search.dial import popularity_bias
from tfrs_logq.next_item._features import whitened


@dataclasses.dataclass(frozen=True)
class Settings:
    width: int = 128
    hidden: int = 256
    dropout: float = 0.2
    temperature: float = 0.1
    learning_rate: float = 0.005
    weight_decay: float = 0.3
    epochs: int = 6
    batch_size: int = 1024


def trained(
    log: datasets.Interactions, features: np.ndarray, settings: Settings, corrected: bool
) -> models.TwoTower:
    # No article has a row of its own, so training sees each as serving will see a new one.
    titles = keras.layers.Embedding(*features.shape, weights=[features], trainable=False)
    numbers = keras.Input([], dtype="int32")
    x = keras.layers.Dropout(settings.dropout)(titles(numbers))
    hidden = keras.layers.Dense(settings.hidden, "relu")(x)
    x = keras.layers.Dense(settings.width)(keras.layers.Concatenate()([x, hidden]))
    model = models.TwoTower(
        layers.IdEmbedding(log.user_ids, settings.width, normalize=True),
        keras.Model(numbers, keras.layers.UnitNormalization()(x)),
        "auto" if corrected else None,
        temperature=settings.temperature,
    )
    steps = settings.epochs * math.ceil(len(log.pairs) / settings.batch_size)
    rate = keras.optimizers.schedules.CosineDecay(settings.learning_rate, steps)
    model.compile(keras.optimizers.AdamW(rate, settings.weight_decay))
    # Recall is a mean over users, so the most active ones must not decide everything.
    weights = np.bincount(log.pairs[:, 0])[log.pairs[:, 0]] ** -0.5
    model.fit(*log.pairs.T, settings.batch_size, settings.epochs, 0, sample_weight=weights)
    return model


def recall(users: np.ndarray, items: np.ndarray, new: np.ndarray, bias: object = None) -> float:
    options: dict = {"eligible": np.unique(new[:, 1]), "bias": bias}
    return evaluation.evaluate(users, items, new, **options)["recall@20"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("features")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--uncorrected", action="store_true", help="plain in-batch softmax")
    parser.add_argument("--validate", action="store_true", help="leave the test split alone")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    log, titles = datasets.with_features(datasets.load(args.folder / "train.csv"), args.features)
    new = datasets.load(args.folder / ("vali.csv" if args.validate else "test.csv"), like=log).pairs
    features, settings, results = whitened(titles, log.num_items), Settings(**args.set), []
    counts = np.bincount(log.pairs[:, 1], minlength=log.num_items)
    units = features / np.linalg.norm(features, axis=1, keepdims=True)
    profiles = np.zeros((log.num_users, units.shape[1]), np.float32)
    np.add.at(profiles, log.pairs[:, 0], units[log.pairs[:, 1]])
    print(f"The mean of the user's title vectors: {recall(profiles, units, new):.4f}")
    for seed in args.seeds:
        keras.utils.set_random_seed(seed)
        start = time.process_time()
        model = trained(log, features, settings, not args.uncorrected)
        seconds = time.process_time() - start
        vectors = model.embed_queries(range(log.num_users)), model.embed_items(range(log.num_items))
        with_bias = recall(*vectors, new, popularity_bias(counts, 1, settings.temperature))
        results.append(
            {"recall": recall(*vectors, new), "with bias": with_bias, "seconds": seconds}
        )
        print(json.dumps(results[-1]), flush=True)
    print(pd.DataFrame(results).agg(["mean", "std"]).round(4).to_string())


if __name__ == "__main__":
    main()
