"""Times `evaluate` against TFRS's `FactorizedTopK`: python benchmarks/ranking_speed.py FOLDER

`evaluate` ranks for all users, leaves out their training items and computes five metrics. TFRS is
given less to do: one test item per user, no exclusions, and a subset of the users. Each TFRS
contender runs in a `tf.function`, at the fastest of several batch sizes.
"""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
from numpy.typing import NDArray
from splits import read_split

from tfrs_logq.evaluation import evaluate

K = 20
WIDTH = 64
QUERY_BATCHES = (64, 192, 1024, 4096)
CANDIDATE_BATCHES = (2048, 8192, 65536)
TUTORIAL_CANDIDATE_BATCH = 128

# Ranks for some queries, and returns how many.
Contender = Callable[[], int]


def queries_per_second(contender: Contender) -> float:
    start = time.perf_counter()
    return contender() / (time.perf_counter() - start)


def factorized_top_k(
    corpus: object, queries: NDArray, positives: NDArray, batch_size: int
) -> Contender:
    metric = tfrs.metrics.FactorizedTopK(corpus, ks=(K,))

    @tf.function
    def update(query_batch: tf.Tensor, positive_batch: tf.Tensor) -> None:
        metric.update_state(query_batch, positive_batch)

    batches = list(tf.data.Dataset.from_tensor_slices((queries, positives)).batch(batch_size))
    for batch in batches[0], batches[-1]:  # Traces both shapes before the clock starts.
        update.get_concrete_function(*batch)
    update(*batches[0])

    def run() -> int:
        for batch in batches:
            update(*batch)
        metric.result()[0].numpy()
        return len(queries)

    return run


def matrix_product(queries: NDArray, candidates: NDArray, batch_size: int) -> Contender:
    """Scores without ranking: the limit for any method that scores every pair in float32."""
    transposed = tf.constant(candidates.T)
    batches = list(tf.data.Dataset.from_tensor_slices(queries).batch(batch_size))

    def run() -> int:
        for batch in batches:
            tf.matmul(batch, transposed)[0, 0].numpy()
        return len(queries)

    return run


def fastest(settings: dict[str, Contender]) -> dict[str, Contender]:
    name = max(settings, key=lambda name: queries_per_second(settings[name]))
    return {name: settings[name]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds train.txt and test.txt")
    parser.add_argument("--tfrs-users", type=int, default=4096, help="size of TFRS's subset")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    split = read_split(args.folder)
    random = np.random.default_rng(0)
    users = random.standard_normal((split.num_users, WIDTH), np.float32)
    items = random.standard_normal((split.num_items, WIDTH), np.float32)
    test_users, first_pair = np.unique(split.test[:, 0], return_index=True)
    subset = split.test[first_pair[: args.tfrs_users]]

    def ours() -> int:
        evaluate(users, items, split.test, exclude=split.train, ks=(K,))
        return len(test_users)

    def theirs(corpus: object, batch_size: int) -> Contender:
        return factorized_top_k(corpus, users[subset[:, 0]], items[subset[:, 1]], batch_size)

    def on_dataset(candidate_batch: int, query_batches: tuple[int, ...]) -> dict[str, Contender]:
        dataset = tf.data.Dataset.from_tensor_slices(items).batch(candidate_batch).cache()
        for _ in dataset:  # Fills the cache.
            pass
        return {
            f"dataset, {size} queries x {candidate_batch} candidates": theirs(dataset, size)
            for size in query_batches
        }

    first_call = queries_per_second(ours)
    index = tfrs.layers.factorized_top_k.BruteForce(k=K).index(tf.constant(items))
    on_datasets: dict[str, Contender] = {}
    for candidate_batch in CANDIDATE_BATCHES:
        on_datasets |= on_dataset(candidate_batch, QUERY_BATCHES)
    contenders = {
        "evaluate": ours,
        **fastest({f"BruteForce, {size} queries": theirs(index, size) for size in QUERY_BATCHES}),
        **fastest(on_datasets),
        **fastest(on_dataset(TUTORIAL_CANDIDATE_BATCH, (512, 4096))),
        **fastest(
            {
                f"matrix product alone, {size} queries": matrix_product(
                    users[subset[:, 0]], items, size
                )
                for size in QUERY_BATCHES
            }
        ),
    }
    # Taking turns spreads any drift in the machine's speed over all the contenders.
    rounds = [
        {name: queries_per_second(run) for name, run in contenders.items()}
        for _ in range(args.rounds)
    ]

    print(f"{len(test_users)} users (TFRS: {len(subset)}), {split.num_items} items")
    print(f"First call of evaluate, with tracing: {first_call:,.0f} queries/s")
    print(f"{'':44}{'queries/s':>10}  speed-up of evaluate: median (range)")
    for name in contenders:
        rate = statistics.median(rates[name] for rates in rounds)
        ratios = [rates["evaluate"] / rates[name] for rates in rounds]
        spread = f"({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"{name:44}{rate:10,.0f}  {statistics.median(ratios):.1f}x {spread}")


if __name__ == "__main__":
    main()
