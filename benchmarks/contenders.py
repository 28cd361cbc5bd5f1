"""What the kernel benchmark compares: functions from a batch to its loss and gradients."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq import layers, losses

TEMPERATURE = 0.1
ZIPF_ITEMS = 3000
LOSSES = {
    "ours": losses.LogQSoftmax,
    "no-positive": losses.NoPositiveSoftmax,
    "refined": losses.RefinedSoftmax,
    "bilateral": losses.BilateralSoftmax,
}
# Further contenders: the standard loss with one more option each.
OPTIONS = ("weights", "string ids", "query ids", "hard negatives", "mask", "4 heads")


@dataclasses.dataclass(frozen=True)
class Case:
    rows: int
    width: int = 64
    zipf: bool = False
    columns: int | None = None

    def __str__(self) -> str:
        size = f"{self.rows:,}" + (f" x {self.columns:,}" if self.columns else "")
        return f"{size}, D={self.width}" + (", Zipf" if self.zipf else "")


def batch(case: Case, name: str) -> dict[str, tf.Tensor]:
    """The same unit vectors, ids and probabilities for every contender."""
    random, columns = np.random.default_rng(0), case.columns or case.rows
    if case.zipf:
        popularity = 1 / np.arange(1, ZIPF_ITEMS + 1)
        ids = random.choice(ZIPF_ITEMS, columns, p=popularity / popularity.sum())
        q = popularity[ids] / popularity.sum()
    else:
        ids = random.integers(0, 100 * columns, columns)
        q = 10 ** random.uniform(-5.5, -2, columns)

    def unit_vectors(*shape: int) -> np.ndarray:
        vectors = random.standard_normal((*shape, case.width), np.float32)
        vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
        return vectors

    arrays = {
        "candidate_embeddings": unit_vectors(ZIPF_ITEMS)[ids]
        if case.zipf
        else unit_vectors(columns),
        "query_embeddings": unit_vectors(case.rows, *[4] * (name == "4 heads")),
        "candidate_ids": ids.astype(str) if name == "string ids" else ids,
        "candidate_sampling_probability": q.astype(np.float32),
    }
    if name == "weights":
        arrays["sample_weight"] = random.random(case.rows, np.float32)
    if name == "query ids":
        arrays["query_ids"] = np.arange(case.rows) // 4
    if name == "mask":
        arrays["score_mask"] = random.integers(0, 10, (case.rows, columns), np.uint8) > 0
    return {key: tf.constant(value) for key, value in arrays.items()}


def step(case: Case, name: str, inputs: dict[str, tf.Tensor]) -> Callable[[], float]:
    """One loss-and-gradient step. A `name` that ends in " XLA" has `jit_compile=True`."""
    task = _task(case, name.removesuffix(" XLA"))
    # A model's batch size is unknown too. With a known one, stock spends a long time on folding
    # its B x B labels into a constant.
    specs = {k: tf.TensorSpec([None, *v.shape[1:]], v.dtype) for k, v in inputs.items()}

    @tf.function(input_signature=[specs], jit_compile=name.endswith(" XLA"))
    def loss_and_gradients(given: dict[str, tf.Tensor]) -> Any:
        embeddings = [given["query_embeddings"], given["candidate_embeddings"]]
        with tf.GradientTape() as tape:
            tape.watch(embeddings)
            loss = task(**given)
        return loss, tape.gradient(loss, embeddings)

    return lambda: float(loss_and_gradients(inputs)[0])


def _task(case: Case, name: str) -> Callable[..., tf.Tensor]:
    settings: dict[str, Any] = {"temperature": TEMPERATURE, "remove_accidental_hits": True}
    if name == "keras-rs":
        return _keras_rs()
    if name == "stock":
        import tensorflow_recommenders as tfrs

        return tfrs.tasks.Retrieval(**settings)
    loss = LOSSES.get("bilateral" if name == "query ids" else name, losses.LogQSoftmax)()
    hardest = 64 if name == "hard negatives" else None
    return layers.RetrievalLoss(
        loss, num_hard_negatives=hardest, merge_duplicates=case.zipf, **settings
    )


def _keras_rs() -> Callable[..., tf.Tensor]:
    # `keras` is Keras 3 even where `tf.keras` is Keras 2.
    import keras
    import keras_rs

    correct = keras_rs.layers.SamplingProbabilityCorrection()
    remove_hits = keras_rs.layers.RemoveAccidentalHits()
    entropy = keras.losses.CategoricalCrossentropy(from_logits=True, reduction="sum")

    def task(**given: tf.Tensor) -> tf.Tensor:
        scores = tf.matmul(given["query_embeddings"], given["candidate_embeddings"], False, True)
        labels = tf.eye(tf.shape(scores)[0], tf.shape(scores)[1])
        scores = correct(scores / TEMPERATURE, given["candidate_sampling_probability"])
        return entropy(labels, remove_hits(scores, labels, given["candidate_ids"]))

    return task
