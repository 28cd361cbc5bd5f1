"""Times `evaluate` and `top_k` against TFRS: python benchmarks/ranking_speed.py FOLDER

`evaluate` ranks for all users, leaves out their training items and computes five metrics. TFRS is
given less to do: one test item per user, no exclusions, and a subset of the users. Each TFRS
contender runs in a `tf.function`, at the fastest of several batch sizes.

`top_k` and `BruteForce` do the same work, with no exclusions. `BruteForce` has its index built
before the clock starts.
"""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
from numpy.typing import NDArray
from process_memory import in_fresh_process, peak_rise
from splits import Split, read_split

from tfrs_logq.evaluation import evaluate, top_k

K = 20
WIDTH = 64
QUERY_BATCHES = (192, 1024, 4096)
CANDIDATE_BATCH = 8192
# (queries, k)
TOP_K_CASES = ((4096, K), (4096, 100), (1024, 1000), (256, K))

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


def brute_force(queries: NDArray, candidates: NDArray, k: int, batch_size: int) -> Contender:
    index = tf.function(tfrs.layers.factorized_top_k.BruteForce(k=k).index(tf.constant(candidates)))
    batches = list(tf.data.Dataset.from_tensor_slices(queries).batch(batch_size))
    for batch in batches[0], batches[-1]:
        index.get_concrete_function(batch)
    return lambda: sum(len(index(batch)[1].numpy()) for batch in batches)


def fastest(name: str, make: Callable[[int], Contender]) -> dict[str, Contender]:
    settings = {size: make(size) for size in QUERY_BATCHES}
    size = max(settings, key=lambda size: queries_per_second(settings[size]))
    return {f"{name}, batches of {size}": settings[size]}


def race(contenders: dict[str, Contender], num_rounds: int) -> None:
    """Prints each one's rate, and how many times as fast the first is."""
    ours = next(iter(contenders))
    for run in contenders.values():
        run()
    # Taking turns spreads any drift in the machine's speed over all the contenders.
    rounds = [
        {name: queries_per_second(run) for name, run in contenders.items()}
        for _ in range(num_rounds)
    ]
    for name in contenders:
        rate = statistics.median(rates[name] for rates in rounds)
        ratios = [rates[ours] / rates[name] for rates in rounds]
        spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {name} | {rate:,.0f} | {statistics.median(ratios):.2f}x {spread} |", flush=True)


def embeddings(num_users: int, num_items: int) -> tuple[NDArray, NDArray]:
    random = np.random.default_rng(0)
    users, items = (random.standard_normal((n, WIDTH), np.float32) for n in (num_users, num_items))
    return users, items


def time_evaluate(split: Split, num_tfrs_users: int, num_rounds: int) -> None:
    users, items = embeddings(split.num_users, split.num_items)
    test_users, first_pair = np.unique(split.test[:, 0], return_index=True)
    subset = split.test[first_pair[:num_tfrs_users]]
    queries, positives = users[subset[:, 0]], items[subset[:, 1]]

    def ours() -> int:
        evaluate(users, items, split.test, exclude=split.train, ks=(K,))
        return len(test_users)

    index = tfrs.layers.factorized_top_k.BruteForce(k=K).index(tf.constant(items))
    dataset = tf.data.Dataset.from_tensor_slices(items).batch(CANDIDATE_BATCH).cache()
    list(dataset)  # Fills the cache.
    contenders: dict[str, Contender] = {"evaluate": ours}
    for name, corpus in ("BruteForce", index), ("a dataset", dataset):
        make = partial(factorized_top_k, corpus, queries, positives)
        contenders |= fastest(f"FactorizedTopK on {name}", make)
    contenders |= fastest("matrix product alone", partial(matrix_product, queries, items))
    race(contenders, num_rounds)


def time_top_k(queries: NDArray, items: NDArray, k: int, num_rounds: int) -> None:
    race(
        {
            f"top_k, {len(queries)} queries, k = {k}": lambda: len(top_k(queries, items, k)[1]),
            **fastest("BruteForce", partial(brute_force, queries, items, k)),
        },
        num_rounds,
    )


def memory_row(name: str, num_users: int, num_items: int) -> str:
    users, items = embeddings(num_users, num_items)
    top_k(users[:64], items[:64], K)
    brute_force(users[:64], items[:64], K, 64)()  # Starts TensorFlow's runtime.
    rise = peak_rise()
    if name == "top_k":
        top_k(users, items, K)
    else:
        brute_force(users, items, K, num_users)()
    return f"| {name} | {num_users:,} | {num_items:,} | {rise():,.0f} |"


def main() -> None:
    parts = ["evaluate", "top_k", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds train.txt and test.txt")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tfrs-users", type=int, default=4096, help="size of TFRS's subset")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    split = read_split(args.folder)
    print(f"{split.num_users} users, {split.num_items} items")
    print("| method | queries/s | speed-up of ours: median (range) |")
    if "evaluate" in args.parts:
        time_evaluate(split, args.tfrs_users, args.rounds)
    if "top_k" in args.parts:
        for num_users, k in TOP_K_CASES:
            time_top_k(*embeddings(num_users, split.num_items), k, args.rounds)
    if "memory" in args.parts:
        print("\n| method | queries | candidates | MiB beyond the inputs |")
        for case in (
            ("BruteForce", args.tfrs_users, split.num_items),
            ("top_k", args.tfrs_users, split.num_items),
            ("top_k", split.num_users, split.num_items),
            ("top_k", args.tfrs_users, 10 * split.num_items),
        ):
            print(in_fresh_process(memory_row, *case), flush=True)


if __name__ == "__main__":
    main()
