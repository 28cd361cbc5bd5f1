"""What a request costs, and what an approximate index gives up: python benchmarks/search.py PART

request      One query through `TopK` and TFRS's `BruteForce`, each in a `tf.function`.
memory       The rise of a fresh process's peak, for many queries in one call of `TopK`.
approximate  Recall of a Faiss index against `TopK`, on the vectors of a split in `--folder`.
"""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
from numpy.typing import NDArray
from process_memory import in_fresh_process, peak_rise
from scipy import sparse
from scipy.sparse.linalg import svds
from splits import read_split
from timing import race, ratio, seconds

from tfrs_logq._search.dial import popularity_bias
from tfrs_logq.layers import TopK

K = 10
WIDTH = 64
NUM_EXCLUDED = 200
TEMPERATURE = 0.2
NUM_RECALL_QUERIES = 2000

Step = Callable[[], object]


def vectors(count: int) -> NDArray:
    return np.random.default_rng(count).standard_normal((count, WIDTH), np.float32)


def compiled(layer: Callable, *arguments: NDArray, jit_compile: bool = False) -> Step:
    """With a signature for any batch, as in an export."""
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in arguments]
    function = tf.function(lambda *x: layer(*x), input_signature=specs, jit_compile=jit_compile)
    tensors = list(map(tf.constant, arguments))
    return lambda: function(*tensors)[1].numpy()


def report(num_items: int, steps: dict[str, Step], rounds: int) -> None:
    """The first step is the yardstick."""
    for step in steps.values():
        step()
    times = race(steps, rounds)
    for name, own in times.items():
        relative = ratio(own, next(iter(times.values())))
        print(
            f"| {num_items:,} | {name} | {1e3 * np.median(own):.3g} ms | {relative} |", flush=True
        )


def time_request(num_items: int, rounds: int) -> None:
    query, items, random = vectors(1), vectors(num_items), np.random.default_rng(0)
    ids = random.permutation(num_items)
    seen = random.choice(ids, (1, NUM_EXCLUDED), replace=False)
    ours = TopK(items, ids, K)
    stock = tfrs.layers.factorized_top_k.BruteForce(k=K).index(tf.constant(items), tf.constant(ids))
    steps = {
        "BruteForce": compiled(stock, query),
        "TopK": compiled(ours, query),
        "TopK, exclusions": compiled(ours, query, seen),
        "TopK, XLA": compiled(ours, query, jit_compile=True),
        "TopK, XLA, exclusions": compiled(ours, query, seen, jit_compile=True),
    }
    np.testing.assert_array_equal(steps["TopK"](), steps["BruteForce"]())
    report(num_items, steps, rounds)


def memory_row(num_queries: int, num_items: int) -> str:
    step = compiled(TopK(vectors(num_items), k=K), vectors(num_queries))
    rise = peak_rise()
    step()
    whole = num_queries * num_items * 4 / 2**20
    return f"| {num_queries:,} | {num_items:,} | {rise():,.0f} MiB | all scores: {whole:,.0f} MiB |"


def measure_recall(folder: str) -> None:
    import faiss

    split = read_split(folder)
    shape = split.num_users, split.num_items
    log = sparse.csr_array((np.ones(len(split.train), np.float32), tuple(split.train.T)), shape)
    left, strengths, right = svds(log, WIDTH, random_state=0)
    users, items = (np.ascontiguousarray(x * np.sqrt(strengths)) for x in (left, right.T))
    for side in users, items:
        faiss.normalize_L2(side)
    users = np.random.default_rng(0).permutation(users)[:NUM_RECALL_QUERIES]
    queries = np.c_[users, np.ones(len(users))]
    for popularity in -0.5, 0.0, 0.5:
        bias = popularity_bias(log.sum(axis=0), popularity, TEMPERATURE)
        exact = TopK(items, k=K, bias=bias)(users)[1].numpy()
        index = faiss.IndexHNSWFlat(WIDTH + 1, 32, faiss.METRIC_INNER_PRODUCT)
        index.add(np.c_[items, bias - bias.mean()])
        for index.hnsw.efSearch in 16, 64, 256:
            found = index.search(queries, K)[1]
            recall = (exact[:, :, None] == found[:, None]).any(axis=2).mean()
            each = 1e3 * seconds(partial(index.search, queries, K)) / len(queries)
            print(f"| {popularity} | {index.hnsw.efSearch} | {recall:.3f} | {each:.3f} ms |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["request", "memory", "approximate"])
    parser.add_argument("--folder", help="holds train.txt and test.txt")
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    if args.part == "request":
        for num_items in 100_000, 1_000_000:
            time_request(num_items, args.rounds)
    elif args.part == "memory":
        for sizes in (1_024, 100_000), (16_384, 100_000), (1_024, 1_000_000):
            print(in_fresh_process(memory_row, *sizes), flush=True)
    elif args.folder is None:
        parser.error("approximate needs --folder")
    else:
        measure_recall(args.folder)


if __name__ == "__main__":
    main()
