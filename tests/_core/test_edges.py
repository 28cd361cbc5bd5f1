"""Batches at the edge: finite where there is an answer, NaN where the input is."""

import numpy as np
import pytest

from tests.frameworks import QUICKEST, combinations, compiled, constant, thinned
from tests.problems import assert_matches_reference, make_loss, problem, value_and_gradients
from tests.reference import ALL_LOSSES as LOSSES
from tfrs_logq.layers import RetrievalLoss


def one_row():
    return problem(("q",), rows=1)


def empty():
    return problem(("q", "groups", "negatives"), rows=0)


def empty_merged():
    return problem(("q", "merge"), rows=0)


def only_extra():
    return problem(("extra",), rows=0)


def one_item():
    batch = problem(("q", "hits", "merge"))
    batch.options["ids"][:] = 3
    return batch


def zero_weights():
    batch = problem(("q", "groups"))
    batch.weights[:] = 0
    return batch


def all_masked():
    batch = problem(("q", "mask", "groups"))
    batch.options["mask"][:] = False
    return batch


def all_padding():
    batch = problem(("q", "padding", "groups", "negatives", "exclude"))
    batch.options["real"][:] = False
    return batch


def all_excluded():
    batch = problem(("q", "exclude"))
    batch.options["exclude"] = np.tile(np.arange(5), (11, 1))
    return batch


def only_positives_unmasked():
    batch = problem(("q", "mask"))
    batch.options["mask"] = np.eye(11, dtype=bool)
    return batch


@combinations(
    loss=LOSSES,
    make=[
        one_row,
        empty,
        empty_merged,
        only_extra,
        one_item,
        zero_weights,
        pytest.param(all_masked, marks=pytest.mark.filterwarnings("ignore:`score_mask` is false")),
        all_padding,
        all_excluded,
        only_positives_unmasked,
    ],
    reduction=["sum", "sum_over_batch_size"],
)
def test_nothing_to_learn_gives_zeros(loss, make, reduction):
    value, gradients = value_and_gradients(make(), make_loss(loss, reduction=reduction))
    assert value == 0
    for gradient in gradients.values():
        np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize("loss", thinned(LOSSES[3:] + LOSSES[:3], 6))
def test_some_rows_fully_masked(loss):
    batch = problem(("q", "mask", "groups"))
    batch.options["mask"][::2] = False
    assert_matches_reference(batch, loss)


@pytest.mark.parametrize("loss", thinned(LOSSES, 6))
def test_one_repeated_item_with_hits_kept(loss):
    batch = problem(("q", "merge"))
    batch.options["ids"][:] = 3
    batch.inputs["candidates"][:] = batch.inputs["candidates"][0]
    assert_matches_reference(batch, loss)


@pytest.mark.usefixtures("wide")
@combinations(
    loss=thinned(LOSSES, 2),
    broken=[np.nan, np.inf],
    place=[
        (("hits",), "queries"),
        (("merge", "extra"), "candidates"),
        (("mask", "extra"), "candidates"),
        (("negatives",), "negatives"),
    ],
)
def test_a_broken_embedding_gives_nan(loss, place, broken):
    features, source = place
    batch = problem(features)
    batch.inputs[source][-1, 0] = broken
    if "mask" in features:
        batch.options["mask"][:, -1] = False
    layer = RetrievalLoss(make_loss(loss), **batch.settings())
    assert np.isnan(compiled(lambda given: layer(**given), QUICKEST)(batch.arguments()))


@pytest.mark.parametrize("loss", thinned(LOSSES, 3))
def test_a_broken_score_gives_nan(loss):
    function, lowest = compiled(make_loss(loss), QUICKEST), float(np.finfo(np.float32).min)
    assert np.isnan(function(constant([[1, 0, 0]]), constant([[0.0, np.nan, 1.0]])))
    assert np.isnan(function(constant([[1, 0]]), constant([[np.nan, lowest]])))
