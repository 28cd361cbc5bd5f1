"""How much work the kernel does, counted in scores and compilations and never in seconds."""

import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.problems import assert_matches_reference, make_loss, problem, value_and_gradients
from tfrs_logq import losses
from tfrs_logq._core.kernel import limits, tile, tiling
from tfrs_logq.layers import RetrievalLoss

pytestmark = pytest.mark.keras2

_fresh = itertools.count(1)


@pytest.fixture
def tiles(monkeypatch):
    """The (columns, forms gradients) of each tile that runs. No earlier trace is used."""
    seen, shared = [], tile.shared

    def record(columns, with_gradients):
        seen.append((int(columns), bool(with_gradients)))
        return True

    def recorded(problem, aim, want):
        tf.numpy_function(record, [tf.shape(problem.columns)[0], aim is not None], tf.bool)
        return shared(problem, aim, want)

    unique = limits.Limits(
        small_scores=-next(_fresh),
        min_rows=32,
        max_rows=32,
        capacities=(32,),
        few_widths=(1,),
        widths=tuple(range(1, 33)),
        min_merged=0,
        compiles=False,
    )
    monkeypatch.setattr(limits, "for_device", lambda: unique)
    monkeypatch.setattr(tile, "shared", recorded)
    tiling._lane.cache_clear()
    yield seen
    tiling._lane.cache_clear()


def unmerged(features=("q",)):
    batch = problem(features)
    batch.inputs["candidates"] += np.arange(11)[:, None] / 11
    return batch


def test_evaluation_forms_no_gradients(tiles):
    batch = unmerged()
    loss = RetrievalLoss(temperature=0.8)(**batch.arguments())
    np.testing.assert_allclose(loss, batch.expected("logq").sum())
    assert tiles == [(11, False)]


def test_a_summed_loss_takes_one_pass_unless_its_slope_has_no_known_shape(tiles):
    class Own(losses.RowLoss):
        def row_loss(self, rows):
            return 3 * tf.nn.softplus(rows.log_sum - rows.log_count - rows.positive + 0.5)

    names = ("logq", "no_positive", "refined", "bilateral", "weighted")
    for loss in (*map(make_loss, names), Own()):
        value_and_gradients(unmerged(("q", "hits", "negatives")), loss, upstream=128.0)
        assert tiles == [(11, True)], loss
        tiles.clear()
    value_and_gradients(unmerged(("q", "hits", "negatives")), make_loss("focal"))
    assert tiles == [(11, False), (11, True)]


def test_a_forecast_that_fails_is_replaced(tiles):
    class Kinked(losses.RowLoss):
        """Linear wherever the forecast tries it, but not where the rows are."""

        def row_loss(self, rows):
            gap = rows.log_sum - rows.positive
            return gap + tf.square(tf.clip_by_value(gap, 4, 30))

    batch = unmerged()
    by_sum = value_and_gradients(batch, Kinked())[1]
    assert tiles == [(11, True)] * 2
    by_row = value_and_gradients(batch, Kinked(reduction="none"))[1]
    np.testing.assert_allclose(by_sum["candidates"], by_row["candidates"])


@pytest.mark.parametrize("hits", [False, True])
def test_copies_are_scored_once_unless_that_is_turned_off(tiles, hits):
    batch = problem(("hits",) * hits)
    arguments, distinct = batch.arguments(), len(set(batch.options["ids"]))
    if not hits:
        del arguments["candidate_ids"]
    for settings in ({}, {"merge_duplicates": False}):
        RetrievalLoss(remove_accidental_hits=hits, **settings)(**arguments)
    assert tiles == [(distinct, False), (11, False)]


def test_a_dropped_score_may_tower_over_the_kept_ones(small_tiles):
    batch = problem(("q", "hits"))
    batch.inputs["queries"] = 60 * batch.inputs["candidates"]
    assert_matches_reference(batch, "no_positive", dtype=np.float32, tolerance=1e-3)


def shapes(rows, columns, device=None):
    device = device or limits.for_device()
    width = tiling.width_for(tf.constant(columns), tf.constant(rows), device)
    return *map(int, tiling._grid(tf.constant(rows), 4 * width, device)), int(width)


def test_sizes_share_a_few_compilations():
    assert len({shapes(size, size) for size in range(200, 2049, 7)}) <= 6
    assert len({shapes(size, size) for size in range(2049, 8193, 37)}) <= 20


def test_no_tile_outgrows_the_budget():
    device = limits.for_device()
    for rows, columns in [(65536, 8192), (4096, 20000), (32768, 32768)]:
        height, _, width = shapes(rows, columns)
        assert 4 * height * width <= device.tile_bytes


def test_a_search_over_hyperparameters_shares_its_executables(monkeypatch):
    device = dataclasses.replace(limits.for_device(), small_scores=0)
    monkeypatch.setattr(limits, "for_device", lambda: device)
    arguments, traces = unmerged().arguments(np.float32), []

    def step(weight, hardest):
        loss = losses.BilateralSoftmax(1 / weight, weight, weight)
        RetrievalLoss(loss, temperature=weight, num_hard_negatives=hardest)(**arguments)

    step(1.1, None), step(1.1, 2)
    monkeypatch.setattr(tiling, "_lane", lambda *key: traces.append(key))
    step(1.2, None), step(1.3, 5)
    assert traces == []


def compiles(layer):
    arguments = problem(("q", "hits"), rows=200).arguments(np.float32)
    graph = tf.function(lambda: layer(**arguments)).get_concrete_function().graph.as_graph_def()
    return any(function.attr["_XlaMustCompile"].b for function in graph.library.function)


def test_xla_can_be_turned_off(monkeypatch):
    assert compiles(RetrievalLoss())
    monkeypatch.setenv("TFRS_LOGQ_XLA", "0")
    assert not compiles(RetrievalLoss())
    batch = problem(("q", "hits"), rows=200)
    assert_matches_reference(batch, "logq", dtype=np.float32, tolerance=2e-4)
    monkeypatch.setenv("TFRS_LOGQ_XLA", "no")
    with pytest.raises(ValueError, match="TFRS_LOGQ_XLA must be"):
        limits.for_device()


@pytest.mark.parametrize("is_built_in", [True, False])
def test_a_gpu_from_a_plug_in_gets_no_xla(monkeypatch, is_built_in):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(tf.test, "is_built_with_gpu_support", lambda: is_built_in)
    assert limits.for_device().compiles == is_built_in
