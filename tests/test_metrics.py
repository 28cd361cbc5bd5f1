"""The metrics over a loss's rows."""

import numpy as np
import pytest
from scipy import optimize, special

from tests import reference
from tests.frameworks import QUICKEST, compiled, keras, thinned
from tests.problems import BILATERAL, make_loss, problem
from tfrs_logq.layers import RetrievalLoss
from tfrs_logq.metrics import MeanLoss, RobustnessRadius

pytestmark = pytest.mark.usefixtures("wide")


def measured(metric, batch, loss, temperature=0.8):
    layer = RetrievalLoss(loss, loss_metrics=[metric], temperature=temperature, **batch.settings())
    compiled(lambda given: layer(**given), QUICKEST, metric)(batch.arguments())
    return float(metric.result())


def worst_case_radius(scores, base):
    """KL(P || base) at the P that a general optimiser finds for max E_P[s] - KL(P || base)."""

    def divergence(logits):
        return special.rel_entr(special.softmax(logits), base).sum()

    def cost(logits):
        return divergence(logits) - special.softmax(logits) @ scores

    return divergence(optimize.minimize(cost, np.log(base), jac="3-point", tol=1e-11).x)


@pytest.mark.parametrize(
    ("loss", "features"),
    thinned(
        [
            ("logq", ("q", "merge")),
            ("refined", ("q", "extra", "negatives")),
            ("bilateral", ("q", "groups", "mask", "hard")),
        ],
        2,
    ),
)
def test_the_radius_solves_the_worst_case_problem(loss, features):
    batch = problem(features, rows=6)
    batch.inputs["queries"] /= 4
    rows = reference.rows(loss, **batch.inputs, **batch.options, t2=BILATERAL["t2"])
    counted = [(row, w) for row, w in zip(rows, batch.weights, strict=True) if row is not None]
    radii = [worst_case_radius(scores, 1 / q / np.sum(1 / q)) for (*_, scores, q, _), _ in counted]
    expected = np.average(radii, weights=[weight for _, weight in counted])
    assert measured(RobustnessRadius(), batch, make_loss(loss)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.both_keras
def test_a_lower_temperature_buys_a_larger_radius():
    temperatures = thinned((1e3, 2.0, 0.5, 0.1), 2)
    radii = [measured(RobustnessRadius(), problem(("q",)), None, t) for t in temperatures]
    assert radii == sorted(set(radii))
    assert radii[0] == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.both_keras
def test_mean_loss_is_the_weighted_mean(dense):
    batch = problem(("q", "hits"))
    loss = keras.losses.CategoricalCrossentropy(from_logits=True) if dense else None
    expected = batch.expected("logq").sum() / batch.weights.sum()
    assert measured(MeanLoss(), batch, loss) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("metric", [MeanLoss, RobustnessRadius])
@pytest.mark.both_keras
def test_a_reduced_loss_is_refused(metric):
    with pytest.raises(ValueError, match="needs a value for each row"):
        metric().update_state(3.0)
