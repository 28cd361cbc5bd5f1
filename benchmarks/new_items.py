"""Recall for MovieLens items that have no training row: python benchmarks/new_items.py"""

import argparse
import dataclasses
import json
import re
from collections import Counter
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
from keras import layers, ops

from tfrs_logq import datasets, evaluation
from tfrs_logq.datasets import Interactions
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import TwoTower

Embeddings = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Settings:
    width: int = 32
    temperature: float = 0.2
    learning_rate: float = 0.02
    epochs: int = 8
    batch_size: int = 2048
    num_uniform: int = 512


class Method(NamedTuple):
    has_ids: bool
    has_features: bool
    draws_from: str | None = None  # uniform negatives among the "trained" items, or "all"


METHODS = {
    "id": Method(True, False),
    "features": Method(False, True),
    "id + features": Method(True, True),
    "id + features, mixed over trained items": Method(True, True, "trained"),
    "id + features, mixed over all items": Method(True, True, "all"),
}


class Split(NamedTuple):
    train: np.ndarray
    old: np.ndarray  # a random fifth of the other items' pairs
    new: np.ndarray  # every pair of a fifth of the items
    num_users: int
    num_items: int

    @property
    def catalogue(self) -> np.ndarray:
        return np.unique(np.concatenate([self.train, self.old, self.new])[:, 1])


def hold_out(log: Interactions, seed: int, validate: bool) -> Split:
    """For validation, the training rows are split again in the same way."""
    for _ in range(1 + validate):
        rest, new = datasets.split(log, by="item", seed=seed)
        log, old = datasets.split(rest, seed=seed)
    return Split(log.pairs, old.pairs, new.pairs, log.num_users, log.num_items)


def describe(title: str, genres: str) -> set[str]:
    name, *year = re.split(r"\((\d{4})\)\s*$", title)[:2]
    dates = [f"year:{year[0]}", f"decade:{year[0][:3]}"] if year else []
    words = re.findall(r"\w+", name.lower())
    return {*words, *dates, *(f"genre:{genre}" for genre in genres.split("|"))}


def tokens_of(log: Interactions) -> np.ndarray:
    """[items, L]: the features that each item shares with another, from 1, then zeros."""
    assert log.titles is not None and log.genres is not None
    bags = [describe(*item) for item in zip(log.titles, log.genres, strict=True)]
    counts = Counter(token for bag in bags for token in bag)
    shared = sorted(token for token in counts if counts[token] > 1)
    numbers = {token: number for number, token in enumerate(shared, 1)}
    lists = [sorted(numbers[token] for token in bag if token in numbers) for bag in bags]
    return keras.utils.pad_sequences(lists, padding="post")


class ItemTower(layers.Layer):
    """The sum of an item's own vector and those of its features."""

    def __init__(self, tokens: np.ndarray, method: Method, width: int) -> None:
        super().__init__()
        self.tokens, self.method = tokens, method
        # From zero, so that a new item stands where its features put it.
        start = "zeros" if method.has_features else "uniform"
        self.ids = layers.Embedding(len(tokens), width, start) if method.has_ids else None
        self.features = layers.Embedding(tokens.max() + 1, width) if method.has_features else None

    def call(self, ids: Any) -> Any:
        vectors = 0 if self.ids is None else self.ids(ids)
        if self.features is not None:
            tokens = ops.take(self.tokens, ids, axis=0)
            vectors += ops.sum(ops.where(tokens[..., None] > 0, self.features(tokens), 0), 1)
        return ops.normalize(vectors)


def trained(split: Split, tokens: np.ndarray, method: Method, settings: Settings) -> Embeddings:
    frequency = ItemFrequency()
    frequency.adapt(split.train[:, 1])
    model = TwoTower(
        keras.Sequential(
            [layers.Embedding(split.num_users, settings.width), layers.UnitNormalization()]
        ),
        ItemTower(tokens, method, settings.width),
        frequency,
        temperature=settings.temperature,
        negatives="mixed" if method.draws_from else "batch",
        num_uniform=settings.num_uniform if method.draws_from else None,
        catalogue=split.catalogue if method.draws_from == "all" else None,
    )
    model.compile(keras.optimizers.Adam(settings.learning_rate))
    model.fit(*split.train.T, settings.batch_size, settings.epochs, verbose=0)
    users, items = np.arange(split.num_users), np.arange(split.num_items)
    return model.embed_queries(users), model.embed_items(items, len(items))


def most_popular(split: Split) -> Embeddings:
    """Equal counts, as all new items have, come in random order."""
    counts = np.bincount(split.train[:, 1], minlength=split.num_items)
    noise = np.random.default_rng(0).random(split.num_items)
    return np.ones((split.num_users, 1)), (counts + noise)[:, None]


def nearest_by_features(split: Split, tokens: np.ndarray, idf_power: float) -> Embeddings:
    """An item's cosine with the sum of the user's training items."""
    items = np.zeros((split.num_items, tokens.max() + 1), np.float32)
    np.put_along_axis(items, tokens, 1, axis=1)
    items = items[:, 1:]
    items *= np.log(len(items) / items.sum(axis=0)) ** idf_power
    items /= np.maximum(np.linalg.norm(items, axis=1, keepdims=True), 1e-9)
    rated = np.zeros((split.num_users, split.num_items), np.float32)
    rated[tuple(split.train.T)] = 1
    return rated @ items, items


def score(embeddings: Embeddings, split: Split) -> dict[str, float]:
    """Recall@20 in one list of all items, and in a list of the new ones alone."""

    def recall(relevant: np.ndarray, eligible: np.ndarray) -> float:
        scores = evaluation.evaluate(*embeddings, relevant, split.train, eligible=eligible)
        return scores["recall@20"]

    catalogue, new_items = split.catalogue, np.unique(split.new[:, 1])
    _, lists = evaluation.top_k(*embeddings, 20, split.train, eligible=catalogue)
    return {
        "old": recall(split.old, catalogue),
        "new": recall(split.new, catalogue),
        "new slots": float(np.isin(lists, new_items).mean()),
        "new alone": recall(split.new, new_items),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="each has its own split")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--validate", action="store_true", help="leave the test split alone")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    log, settings = datasets.load("ml-small"), Settings(**args.set)
    tokens, rows = tokens_of(log), []
    for seed in range(args.seeds):
        split = hold_out(log, seed, args.validate)
        results = {
            "most popular": most_popular(split),
            "nearest by features": nearest_by_features(split, tokens, idf_power=0),
            "nearest by features, IDF": nearest_by_features(split, tokens, idf_power=1),
        }
        for name in args.methods:
            keras.utils.set_random_seed(seed)
            results[name] = trained(split, tokens, METHODS[name], settings)
        rows += [{"method": name, **score(pair, split)} for name, pair in results.items()]
    print(
        pd.DataFrame(rows).groupby("method", sort=False).agg(["mean", "std"]).round(3).to_string()
    )


if __name__ == "__main__":
    main()
