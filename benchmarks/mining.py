"""One round of mining hard negatives, against training as long: python benchmarks/mining.py"""

import argparse
import dataclasses
import json
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd

from tfrs_logq import datasets, evaluation, layers
from tfrs_logq.datasets import Interactions
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import TwoTower


@dataclasses.dataclass(frozen=True)
class Settings:
    width: int = 32
    temperature: float = 0.2
    learning_rate: float = 0.02
    batch_size: int = 1024
    epochs_before: int = 5
    epochs_after: int = 3
    num_mined: int = 16


class Ndcg(NamedTuple):
    all_items: float
    trained_items: float


def mine(model: TwoTower, train: Interactions, count: int) -> np.ndarray:
    """[users, count]: the unseen items that each user scores highest."""
    search = layers.TopK(model.embed_items(np.arange(train.num_items)), k=count)
    queries = model.embed_queries(np.arange(train.num_users))
    _, ids = search(queries, exclude_ids=datasets.histories(train))
    return keras.ops.convert_to_numpy(ids)


def run(
    train: Interactions, held_out: Interactions, corrected: bool, settings: Settings, seed: int
) -> dict[str, Ndcg]:
    """Two runs that go on from one model, on the same batches."""
    keras.utils.set_random_seed(seed)
    users, items = train.pairs.T
    frequency = ItemFrequency()
    frequency.adapt(items)
    query_tower, item_tower = (
        keras.Sequential(
            [keras.layers.Embedding(size, settings.width), keras.layers.UnitNormalization()]
        )
        for size in (train.num_users, train.num_items)
    )
    model = TwoTower(
        query_tower,
        item_tower,
        frequency if corrected else None,
        temperature=settings.temperature,
        padding_id=-1,
    )
    model.compile(keras.optimizers.Adam(settings.learning_rate))

    def ndcg() -> Ndcg:
        queries = model.embed_queries(np.arange(train.num_users))
        vectors = model.embed_items(np.arange(train.num_items))
        ranked = queries, vectors, held_out.pairs, train.pairs
        scores = (evaluation.evaluate(*ranked, eligible=rows) for rows in (None, np.unique(items)))
        return Ndcg(*(score["ndcg@20"] for score in scores))

    model.fit(users, items, settings.batch_size, settings.epochs_before, verbose=0)
    mined = mine(model, train, settings.num_mined)
    results, targets = (
        {},
        {"plain": items, "mined": {"item_ids": items, "negative_ids": mined[users]}},
    )
    variables = model.trainable_variables + model.optimizer.variables
    start = [np.array(variable.numpy()) for variable in variables]
    for name, y in targets.items():
        for variable, value in zip(variables, start, strict=True):
            variable.assign(value)
        keras.utils.set_random_seed(seed)
        model.fit(users, y, settings.batch_size, settings.epochs_after, verbose=0)
        results[name] = ndcg()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="each has its own split")
    parser.add_argument("--validate", action="store_true", help="leave the test split alone")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    log, settings, rows = datasets.load("ml-small"), Settings(**args.set), []
    for seed in range(args.seeds):
        train, held_out = datasets.split(log, seed=seed)
        if args.validate:
            train, held_out = datasets.split(train, seed=seed)
        for corrected in (True, False):
            results = run(train, held_out, corrected, settings, seed)
            rows += [(corrected, name, seed, *ndcg) for name, ndcg in results.items()]
    table = pd.DataFrame(rows, columns=["corrected", "negatives", "seed", *Ndcg._fields])
    table = table.pivot(index=["corrected", "negatives"], columns="seed")
    means = table.T.groupby(level=0).mean().T
    print("NDCG@20", table.round(4).to_string(), means.round(4), sep="\n\n")


if __name__ == "__main__":
    main()
