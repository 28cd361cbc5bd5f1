"""One row per user against one row per pair: python benchmarks/per_user.py FOLDER"""

import argparse
import dataclasses
import json
import math
import time

import numpy as np
import reproduce
from factorization import WIDTH
from splits import Split, read_split

# isort: split
import tensorflow as tf

import tfrs_logq


@dataclasses.dataclass(frozen=True)
class Settings:
    temperature: float = 0.16
    negative_weight: float = 1.06
    # High, so that all of a user's positives count alike. At 1 the best few take all the gradient.
    positive_temperature: float = 100.0
    # A pair's weight is its user's number of pairs to this power.
    activity_power: float = -0.7
    learning_rate: float = 0.03
    batch_size: int = 256
    epochs: int = 40
    seed: int = 0


def run(split: Split, settings: Settings) -> dict[str, float]:
    """The ranking metrics, and the seconds from building the model to having them."""
    start = time.perf_counter()
    tf.keras.utils.set_random_seed(settings.seed)
    layers = tf.keras.layers
    users, items = (
        tf.keras.Sequential([layers.Embedding(size, WIDTH), layers.UnitNormalization()])
        for size in (split.num_users, split.num_items)
    )
    softmax = tfrs_logq.layers.SampledSoftmax(
        items,
        None,
        tfrs_logq.losses.BilateralSoftmax(
            positive_temperature=settings.positive_temperature,
            negative_weight=settings.negative_weight,
        ),
        negatives="all",
        catalogue=np.arange(split.num_items),
        temperature=settings.temperature,
    )
    pairs = split.train[np.argsort(split.train[:, 0], kind="stable")]
    histories = tf.RaggedTensor.from_value_rowids(pairs[:, 1], pairs[:, 0])
    active = np.unique(pairs[:, 0])
    num_batches = math.ceil(len(active) / settings.batch_size)
    optimizer = tf.keras.optimizers.legacy.Adam(
        tf.keras.optimizers.schedules.CosineDecay(
            settings.learning_rate, settings.epochs * num_batches
        )
    )

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def step(user_ids: tf.Tensor) -> None:
        positives = tf.gather(histories, user_ids)
        weights = tf.cast(positives.row_lengths(), tf.float32) ** settings.activity_power
        with tf.GradientTape() as tape:
            # None of a user's positives is among that user's negatives.
            loss = softmax(users(user_ids), positives, sample_weight=weights)
        tables = users.trainable_weights + items.trainable_weights
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, tables))
        optimizer.apply_gradients(zip(gradients, tables, strict=True))

    random = np.random.default_rng(settings.seed)
    for _ in range(settings.epochs):
        for user_ids in np.array_split(random.permutation(active), num_batches):
            step(user_ids)
    embeddings = users(tf.range(split.num_users)), items(tf.range(split.num_items))
    scores = tfrs_logq.evaluation.evaluate(*embeddings, split.test, exclude=split.train)
    return {**scores, "seconds": time.perf_counter() - start}


def _line(name: str, result: dict[str, float]) -> str:
    scores = " | ".join(f"{result[f'{key}@20']:.4f}" for key in ("recall", "ndcg", "coverage"))
    return f"| {name} | {scores} | {result['seconds']:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds train.txt and test.txt")
    parser.add_argument("--baseline", action="store_true", help="also run reproduce.py's ml1m")
    parser.add_argument("--validate", action="store_true", help="score a tenth of the training set")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    split = read_split(args.folder)
    split = reproduce.held_out(split, "random") if args.validate else split
    print("| rows | recall@20 | NDCG@20 | coverage@20 | seconds |")
    # Going first, this one pays for whatever the two have to set up in common.
    ours = run(split, Settings(**args.set))
    print(_line("one per user", ours), flush=True)
    if args.baseline:
        baseline = reproduce.run(split, reproduce.ML1M)
        print(_line("one per pair", baseline))
        print(f"{baseline['seconds'] / ours['seconds']:.1f} times sooner")


if __name__ == "__main__":
    main()
