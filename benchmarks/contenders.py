"""What the kernel benchmark compares: functions from a batch to its loss and gradients."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

import tfrs_logq

TEMPERATURE = 0.1
ZIPF_ITEMS = 3000
_LOSSES = {
    "no-positive": "NoPositiveSoftmax",
    "refined": "RefinedSoftmax",
    "bilateral": "BilateralSoftmax",
    "query ids": "BilateralSoftmax",
}
# The standard loss, with one thing changed.
OPTIONS = (
    *_LOSSES,
    "weights",
    "string ids",
    "mask",
    "large norms",
    "hard negatives",
    "4 heads",
    "unmerged",
    "own loss",
    "100 excluded",
    "hits kept",
)


@dataclasses.dataclass(frozen=True)
class Case:
    rows: int
    width: int = 64
    zipf: bool = False
    columns: int | None = None

    def __str__(self) -> str:
        size = f"{self.rows:,}" + (f" x {self.columns:,}" if self.columns else "")
        return f"{size}, D={self.width}" + (", Zipf" if self.zipf else "")


class Contender(NamedTuple):
    package: str = "ours"  # or "stock" or "keras-rs"
    mode: str = "graph"  # or "XLA" or "eager"
    option: str = ""

    def __str__(self) -> str:
        return " ".join(part for part in self if part not in ("", "graph"))


def _focal(self: object, rows: Any) -> tf.Tensor:
    margin = rows.log_sum + rows.log_q - rows.positive
    return tf.sigmoid(margin) ** 2 * tf.nn.softplus(margin)


def batch(case: Case, option: str) -> dict[str, tf.Tensor]:
    """The same vectors, ids and probabilities for every contender."""
    random, columns = np.random.default_rng(0), case.columns or case.rows
    if case.zipf:
        popularity = 1 / np.arange(1, ZIPF_ITEMS + 1)
        ids = random.choice(ZIPF_ITEMS, columns, p=popularity / popularity.sum())
        q = popularity[ids] / popularity.sum()
    else:
        ids = random.integers(0, 100 * columns, columns)
        q = 10 ** random.uniform(-5.5, -2, columns)

    def vectors(*shape: int) -> np.ndarray:
        drawn = random.standard_normal((*shape, case.width), np.float32)
        if option != "large norms":
            drawn /= np.linalg.norm(drawn, axis=-1, keepdims=True)
        return drawn

    arrays = {
        "candidate_embeddings": vectors(ZIPF_ITEMS)[ids] if case.zipf else vectors(columns),
        "query_embeddings": vectors(case.rows, *[4] * (option == "4 heads")),
        "candidate_ids": ids.astype(str) if option == "string ids" else ids,
        "candidate_sampling_probability": q.astype(np.float32),
    }
    if option == "weights":
        arrays["sample_weight"] = random.random(case.rows, np.float32)
    if option == "query ids":
        arrays["query_ids"] = np.arange(case.rows) // 4
    if option == "mask":
        arrays["score_mask"] = random.integers(0, 10, (case.rows, columns), np.uint8) > 0
    if option.endswith(" excluded"):
        arrays["exclude_ids"] = random.choice(ids, (case.rows, int(option.split()[0])))
    return {key: tf.constant(value) for key, value in arrays.items()}


def step(case: Case, contender: Contender, inputs: dict[str, tf.Tensor]) -> Callable[[], float]:
    """One loss-and-gradient step."""
    task = _task(case, contender)

    def loss_and_gradients(given: dict[str, tf.Tensor]) -> Any:
        embeddings = [given["query_embeddings"], given["candidate_embeddings"]]
        with tf.GradientTape() as tape:
            tape.watch(embeddings)
            loss = task(**given)
        return loss, tape.gradient(loss, embeddings)

    run = loss_and_gradients
    if contender.mode != "eager":
        # A model's batch size is unknown too. With a known one, stock spends a long time on
        # folding its B x B labels into a constant.
        specs = {k: tf.TensorSpec([None, *v.shape[1:]], v.dtype) for k, v in inputs.items()}
        run = tf.function(run, [specs], jit_compile=contender.mode == "XLA")
    return lambda: float(run(inputs)[0])


def _task(case: Case, contender: Contender) -> Callable[..., tf.Tensor]:
    package, option = contender.package, contender.option
    settings: dict[str, Any] = {
        "temperature": TEMPERATURE,
        "remove_accidental_hits": option != "hits kept",
    }
    if package == "keras-rs":
        return _keras_rs()
    if package == "stock":
        import tensorflow_recommenders as tfrs

        return tfrs.tasks.Retrieval(**settings)
    loss = getattr(tfrs_logq.losses, _LOSSES.get(option, "LogQSoftmax"))
    if option == "own loss":
        loss = type("Own", (tfrs_logq.losses.RowLoss,), {"row_loss": _focal})
    return tfrs_logq.layers.RetrievalLoss(
        loss(),
        num_hard_negatives=64 if option == "hard negatives" else None,
        merge_duplicates=option != "unmerged" and "auto",
        **settings,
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
