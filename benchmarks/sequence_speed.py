"""Times `SampledSoftmax` on sequences: python benchmarks/sequence_speed.py ml-1m.txt"""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
import tensorflow as tf
import timing

import tfrs_logq

WIDTH, NUM_SEQUENCES, LENGTH = 64, 128, 50
DENSE = "dense Keras cross-entropy"

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def step(loss: Loss, tower: tf.keras.layers.Layer, ids: np.ndarray) -> Callable[[], float]:
    """The loss, and its gradients by the queries and the item table."""

    @tf.function
    def run(queries: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            tape.watch(queries)
            value = loss(queries, ids)
        return value, tape.gradient(value, [queries, *tower.trainable_weights])

    inputs = tf.random.stateless_normal([*ids.shape, WIDTH], [0, 0]), tf.constant(ids)
    return lambda: float(run(*inputs)[0])


def report(steps: dict[str, Callable[[], float]], rounds: int) -> None:
    """Each row's time is also given as a ratio to the first row's."""
    values = {name: run() for name, run in steps.items()}
    times = timing.race(steps, rounds)
    first = next(iter(times.values()))
    print("| contender | loss | ms | speed-up over the first | share of the first's time |")
    for name, taken in times.items():
        ratios = f"{timing.ratio(first, taken)} | {timing.ratio(taken, first)}"
        print(f"| {name} | {values[name]:.1f} | {timing.milliseconds(taken)} | {ratios} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="lines of `user item`, in time order, with items from 1")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    log = pd.read_csv(args.file, sep=" ", names=["user", "item"])
    last = [items.to_numpy()[-LENGTH:] for _, items in log.groupby("user")["item"]]
    ids = np.array([np.pad(items, (LENGTH - len(items), 0)) for items in last[:NUM_SEQUENCES]])
    frequency = tfrs_logq.frequency.ItemFrequency()
    frequency.adapt(log["item"].to_numpy())
    tower = tf.keras.layers.Embedding(int(log["item"].max()) + 1, WIDTH)
    tower.build([None])
    entropy = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")

    def dense(queries: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        scores = tf.einsum("btd,nd->btn", queries, tower.embeddings[1:])
        return entropy(tf.maximum(ids - 1, 0), scores, tf.cast(ids > 0, scores.dtype))

    def ours(negatives: str) -> Loss:
        return tfrs_logq.layers.SampledSoftmax(tower, frequency, negatives=negatives, padding_id=0)

    losses = {DENSE: dense, "all": ours("all"), "batch": ours("batch")}
    report({name: step(loss, tower, ids) for name, loss in losses.items()}, args.rounds)

    full = np.random.default_rng(0).choice(log["item"], (128, 64))
    batches = {"8,192 positions": full, "half of them padding": full * (np.arange(64) >= 32)}
    for negatives in ("all", "batch"):
        layer = ours(negatives)
        report(
            {f"{negatives}, {n}": step(layer, tower, b) for n, b in batches.items()}, args.rounds
        )


if __name__ == "__main__":
    main()
