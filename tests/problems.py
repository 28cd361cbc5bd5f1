"""Random batches, and one way to run any of them through the package and the reference."""

import contextlib
import dataclasses

import numpy as np

from tests import frameworks, reference
from tests.frameworks import keras, sigmoid, softplus
from tfrs_logq import layers, losses

BILATERAL = {"t1": 0.3, "t2": 0.7, "w": 1.1}
FEATURES = (
    "q",
    "hits",
    "extra",
    "heads",
    "mask",
    "hard",
    "groups",
    "negatives",
    "merge",
    "sampled_only",
    "padding",
    "exclude",
)


@keras.utils.register_keras_serializable(package="tests")
class Weighted(losses.RowLoss):
    def row_loss(self, rows):
        return sigmoid(rows.positive / 2) * (rows.log_sum - rows.log_count - rows.positive)


class Focal(losses.RowLoss):
    def row_loss(self, rows):
        margin = rows.log_sum + rows.log_q - rows.positive
        return sigmoid(margin) ** 2 * softplus(margin)


def make_loss(name, **kwargs):
    if name == "bilateral":
        return losses.BilateralSoftmax(*BILATERAL.values(), **kwargs)
    classes = {
        "logq": losses.LogQSoftmax,
        "no_positive": losses.NoPositiveSoftmax,
        "refined": losses.RefinedSoftmax,
        "weighted": Weighted,
        "focal": Focal,
    }
    return classes[name](**kwargs)


@dataclasses.dataclass
class Problem:
    # The differentiable inputs, and all else, under the reference's names.
    inputs: dict
    options: dict
    weights: np.ndarray
    merge: bool = False

    def expected(self, loss, **changed):
        """The weighted row losses."""
        settings = {**self.inputs, **self.options, **changed, **BILATERAL}
        return self.weights * reference.row_losses(loss, **settings)

    def settings(self):
        return {
            "num_hard_negatives": self.options.get("num_hard"),
            "remove_accidental_hits": self.options.get("remove_hits", False),
            "in_batch_negatives": self.options.get("in_batch", True),
            "merge_duplicates": self.merge or "auto",
        }

    def arguments(self, dtype=np.float64):
        given = {**self.inputs, **self.options, "weights": self.weights}
        names = {
            "queries": "query_embeddings",
            "candidates": "candidate_embeddings",
            "negatives": "negative_embeddings",
            "weights": "sample_weight",
            "q": "candidate_sampling_probability",
            "ids": "candidate_ids",
            "mask": "score_mask",
            "query_ids": "query_ids",
            "negative_q": "negative_sampling_probability",
            "negative_ids": "negative_ids",
            "real": "candidate_mask",
            "exclude": "exclude_ids",
        }
        if "real" in given:
            given = _with_junk(given)
        return {
            theirs: frameworks.constant(value.astype(dtype) if value.dtype.kind == "f" else value)
            for ours, theirs in names.items()
            if (value := given.get(ours)) is not None
        }


def _with_junk(given):
    """What a padded slot holds must never matter."""
    junk = dict.fromkeys(("queries", "candidates", "negatives", "weights"), np.nan)
    spoilt = dict(given)
    for name, value in {**junk, "q": 0, "negative_q": 0}.items():
        if name in given:
            spoilt[name] = given[name].copy()
            spoilt[name][~given["real"][: len(given[name])]] = value
    return spoilt


def problem(features=(), seed=0, rows=11, width=5):
    assert set(features) <= set(FEATURES)
    random = np.random.default_rng(seed)
    columns = rows + 7 * bool({"extra", "sampled_only"} & set(features))
    ids = random.integers(0, max(2, columns // 2), columns)
    candidates = random.normal(size=(columns + 1, width))
    inputs = {
        "queries": random.normal(size=(rows, 3, width) if "heads" in features else (rows, width)),
        # Ties among copies would leave the hardest negatives, and so the gradient, undefined.
        "candidates": candidates[:-1] if "hard" in features else candidates[ids],
        "temperature": np.array(0.8),
    }
    options = {"ids": ids, "remove_hits": "hits" in features}
    if "q" in features:
        options["q"] = 10 ** random.uniform(-3, -0.5, columns)
        if "merge" in features:
            # Only columns with equal q can merge. The last one's stays its own.
            options["q"][:-1] = options["q"][ids[:-1]]
    if "mask" in features:
        options["mask"] = random.random((rows, columns)) < 0.8
    if "hard" in features:
        options["num_hard"] = 3
    if "groups" in features:
        options["query_ids"] = random.integers(0, rows // 2 + 1, rows)
    if "sampled_only" in features:
        options["in_batch"] = False
    if "negatives" in features:
        inputs["negatives"] = random.normal(size=(rows, 2, width))
        options["negative_q"] = random.uniform(0.01, 1, (rows, 2))
        options["negative_ids"] = random.integers(0, 4, (rows, 2))
    if "padding" in features:
        options["real"] = random.random(columns) < 0.7
    if "exclude" in features:
        options["exclude"] = random.integers(-1, columns // 2 + 2, (rows, 3))
    return Problem(inputs, options, random.uniform(0.2, 2, rows), "merge" in features)


def value_and_gradients(
    batch, loss, *, entry=layers.RetrievalLoss, mode="eager", upstream=1.0, dtype=np.float64
):
    """`entry`'s result, and the gradients of `sum(upstream * result)` under the inputs' names."""
    variable = getattr(keras, "Variable", None) or frameworks.tf.Variable
    names = {"query_embeddings": "queries", "candidate_embeddings": "candidates"}
    if "negatives" in batch.inputs:
        names["negative_embeddings"] = "negatives"
    with frameworks.float64() if dtype == np.float64 else contextlib.nullcontext():
        temperature = variable(batch.inputs["temperature"].astype(dtype), dtype=dtype.__name__)
        value, gradients = frameworks.value_and_gradients(
            entry(loss, temperature=temperature, **batch.settings()),
            batch.arguments(dtype),
            names,
            variables={"temperature": temperature},
            upstream=upstream,
            mode=mode,
        )
    return value, {names.get(name, name): gradient for name, gradient in gradients.items()}


def assert_matches_reference(batch, name, *, by_row=False, tolerance=1e-6, **kwargs):
    random = np.random.default_rng(1)
    upstream = random.normal(size=len(batch.weights)) if by_row else -1.7
    loss = make_loss(name, reduction="none" if by_row else "sum")
    value, gradients = value_and_gradients(batch, loss, upstream=upstream, **kwargs)
    close = {"rtol": tolerance, "atol": tolerance}
    expected = batch.expected(name)
    np.testing.assert_allclose(value, expected if by_row else expected.sum(), **close)
    for source, point in batch.inputs.items():
        direction = random.normal(size=point.shape)

        def total(point, source=source):
            return np.sum(upstream * batch.expected(name, **{source: point}))

        np.testing.assert_allclose(
            np.sum(gradients[source] * direction),
            reference.slope(total, point, direction),
            err_msg=source,
            **close,
        )
