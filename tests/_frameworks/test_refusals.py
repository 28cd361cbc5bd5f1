"""What JAX and PyTorch cannot do gets a clear error, or a NaN where nothing can raise."""

import sys

import numpy as np
import pytest

import tfrs_logq
from tests import frameworks
from tests.frameworks import constant, embedding, to_numpy
from tfrs_logq import layers, losses
from tfrs_logq.frequency import ItemFrequency, StreamingFrequency

pytestmark = pytest.mark.backends("jax", "torch")

EYE = np.eye(2, dtype="float32")
WIDE = np.array([5, 5 + 2**32])


def test_nothing_here_imports_tensorflow():
    """Keras may import it where it is installed, so this looks at our own modules."""
    ours = [module for name, module in sys.modules.items() if name.startswith("tfrs_logq")]
    assert len(ours) > 50
    assert [
        module for module in ours if hasattr(module, "tf") and "datasets" not in module.__name__
    ] == []


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: tfrs_logq.tasks, "layers.RetrievalLoss"),
        (lambda: ItemFrequency().adapt(["a", "b"]), "number the items"),
        (lambda: layers.RetrievalLoss()(EYE, EYE, candidate_ids=["a", "b"]), "number the items"),
        (lambda: layers.RetrievalLoss()(EYE, EYE, query_ids=["a", "b"]), "number the items"),
        (lambda: losses.LogQSoftmax()(["a", "b"], np.stack([EYE, EYE], 1)), "number the items"),
        (lambda: layers.SampledSoftmax(embedding(EYE), None)(EYE, [[0], [0, 1]]), "Pad the lists"),
    ],
)
def test_what_needs_tensorflow_says_what_to_use(attempt, message):
    with pytest.raises((ValueError, ImportError, RuntimeError), match=message):
        attempt()


@pytest.mark.parametrize("name", ["candidate_ids", "query_ids"])
def test_ids_that_differ_above_bit_31_stay_apart_or_are_refused(name):
    layer = layers.RetrievalLoss(losses.BilateralSoftmax(), remove_accidental_hits=True)
    given = {"candidate_ids": np.arange(2), name: WIDE}
    if frameworks.NAME == "jax":
        with pytest.raises(ValueError, match=f"`{name}` holds integers from 5 to 4294967301"):
            layer(EYE, EYE, **given)
    with frameworks.float64():
        assert to_numpy(layer(EYE, EYE, **given)) == -2


def test_a_table_of_wide_ids_refuses_ids_that_were_cut():
    table = ItemFrequency.from_counts(WIDE, [3, 1])
    with pytest.raises(ValueError, match="cuts them to 32 bits"):
        table(WIDE.astype("int32"))
    with frameworks.float64():
        assert to_numpy(table(WIDE)).tolist() == [0.75, 0.25]


def test_a_bad_value_raises_or_under_jit_gives_nan():
    layer, q = layers.RetrievalLoss(), np.float32([0.5, 3])
    with pytest.raises(ValueError, match="must hold probabilities"):
        layer(EYE, EYE, None, q)
    if frameworks.NAME == "jax":
        assert np.isnan(frameworks.result(lambda q: layer(EYE, EYE, None, q), q))


@pytest.mark.backends("jax")
def test_jax_refuses_higher_derivatives_and_state_that_jit_would_lose():
    import jax

    def loss(queries):
        return layers.RetrievalLoss()(queries, EYE)

    with pytest.raises(ValueError, match="second-order"):
        jax.jit(jax.grad(lambda x: jax.grad(loss)(x).sum()))(EYE)
    with pytest.raises((TypeError, ValueError), match="forward-mode"):
        jax.jit(jax.jacfwd(loss))(EYE)
    table = StreamingFrequency(8)
    with pytest.raises(ValueError, match="stateless_call"):
        jax.jit(lambda ids: table(ids, training=True))(np.arange(2))


@pytest.mark.backends("torch")
def test_pytorch_refuses_second_derivatives():
    import torch

    queries = constant(EYE).clone().requires_grad_()
    loss = layers.RetrievalLoss(losses.NoPositiveSoftmax())(queries, EYE)
    (gradient,) = torch.autograd.grad(loss, queries, create_graph=True)
    with pytest.raises(ValueError, match="second-order"):
        gradient.square().sum().backward()
