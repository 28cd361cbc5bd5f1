"""How much work the kernel does, counted in scores and compilations and never in seconds."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from tests.problems import assert_matches_reference, make_loss, problem, value_and_gradients
from tfrs_logq import losses
from tfrs_logq._core.kernel import blocks, solving, sweeping, tiling
from tfrs_logq._core.kernel.records import Plan, Problem
from tfrs_logq._frameworks import xp
from tfrs_logq._frameworks.common.launch import CPU, GPU, TileSizes
from tfrs_logq._frameworks.records import arrays_of
from tfrs_logq._frameworks.tensorflow import launch
from tfrs_logq.layers import RetrievalLoss

_fresh = itertools.count(1)


@pytest.fixture
def tiles(monkeypatch):
    """The (columns, forms gradients) of each tile that runs. No earlier trace is used."""
    seen, solve = [], blocks.solve

    def record(columns, with_gradients):
        seen.append((int(columns), bool(with_gradients)))
        return True

    def recorded(problem, to_logits, derivative, *rest):
        tf.numpy_function(record, [tf.shape(problem.columns)[0], derivative is not None], tf.bool)
        return solve(problem, to_logits, derivative, *rest)

    sizes, exact = TileSizes(-next(_fresh), 0, 0, 4, 32, alignment=1), tuple(range(1, 33))
    device = launch.Device(sizes._replace(tile_bytes=2**20), 1, False, exact, exact, exact)
    monkeypatch.setattr(launch, "device_of", lambda x: device)
    monkeypatch.setattr(blocks, "solve", recorded)
    monkeypatch.setitem(launch._SWEEPS, False, xp.traced_once(launch._sweep))
    return seen


def unmerged(features=("q",)):
    batch = problem(features)
    batch.inputs["candidates"] += np.arange(11)[:, None] / 11
    return batch


def test_evaluation_forms_no_gradients(tiles):
    batch = unmerged()
    loss = RetrievalLoss(temperature=0.8)(**batch.arguments())
    np.testing.assert_allclose(loss, batch.expected("logq").sum())
    assert tiles == [(11, False)]


def test_a_summed_loss_takes_one_pass_unless_it_is_a_users_own(tiles):
    for name in ("logq", "no_positive", "refined", "bilateral"):
        value_and_gradients(unmerged(("q", "hits", "negatives")), make_loss(name), upstream=128.0)
        assert tiles == [(11, True)], name
        tiles.clear()
    value_and_gradients(unmerged(("q", "hits", "negatives")), make_loss("focal"))
    assert tiles == [(11, False), (11, True)]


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


def test_padding_is_not_scored(tiles):
    arguments = unmerged().arguments()
    for real in (np.arange(11) % 3 == 0, np.zeros(11, bool)):
        RetrievalLoss()(**arguments, candidate_mask=real)
    assert tiles == [(4, False)]


def test_the_loop_over_blocks_stops_at_the_distinct_columns(monkeypatch):
    seen = []
    monkeypatch.setattr(
        launch,
        "kernel",
        lambda core, *given: (
            seen.append(given) or launch._whole(*given[:2], core=core, plan=given[2])
        ),
    )
    batch = problem(("hits",), rows=40)
    RetrievalLoss(remove_accidental_hits=True)(**batch.arguments())
    ((given, _, plan),) = seen

    def sweep(tiles, plan):
        seen.append(tiles)
        return sweeping.sweep(tiles, plan=plan)

    sizes = TileSizes(0, 40 * 5, 2**20, 40, 40, alignment=1)
    solving.solve(given, None, plan=plan._replace(in_blocks=True), sizes=sizes, sweep=sweep)
    assert seen[-1].columns.embeddings.shape == (8, 5, 5)
    assert seen[-1].num_blocks == -(-len(set(batch.options["ids"])) // 5)


@pytest.mark.parametrize(("rows", "columns"), [(65536, 8192), (4096, 20000), (32768, 32768)])
def test_no_tile_outgrows_the_budget(rows, columns):
    given = Problem(tf.zeros([1, 64]), tf.zeros([1, 64]), None)
    grid = tiling.grid(given, rows, columns, Plan(True, None), CPU)
    assert 4 * grid.height * grid.num_blocks * grid.width <= 1.1 * CPU.tile_bytes
    assert grid.height * grid.num_tiles >= rows and grid.width * grid.num_blocks >= columns


def test_each_size_and_setting_does_not_compile_anew(monkeypatch):
    """XLA compiles once for each function and set of shapes, so this counts those."""
    executables, compiled = set(), xp.traced_once(launch._sweep)

    def sweep(tiles, *arguments, core, plan):
        def record(*shapes):
            executables.add((plan, *map(tuple, shapes)))
            return True

        tf.numpy_function(record, [tf.shape(x) for x in arrays_of(tiles)], tf.bool)
        return compiled(tiles, *arguments, core=core, plan=plan)

    device = launch.device_of(tf.zeros([]))._replace(most_threaded_columns=-next(_fresh))
    monkeypatch.setattr(launch, "device_of", lambda x: device)
    monkeypatch.setitem(launch._SWEEPS, True, sweep)
    for step, rows in enumerate(range(300, 2049, 70)):
        vectors = tf.random.stateless_normal([rows, 2], [0, 0])
        loss = losses.BilateralSoftmax(1, 1 + step / 9, 1 + step / 7)
        RetrievalLoss(loss, temperature=1.0 + step)(vectors, vectors)
        RetrievalLoss(num_hard_negatives=2 + step)(vectors[:300], vectors[:300])
    assert len(executables) == 5 + 1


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
        launch.device_of(tf.zeros([]))


@pytest.mark.parametrize("is_built_in", [True, False])
def test_a_gpu_from_a_plug_in_gets_no_xla(monkeypatch, is_built_in):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    monkeypatch.setattr(tf.test, "is_built_with_gpu_support", lambda: is_built_in)
    assert launch.device_of(SimpleNamespace(device="")).compiles == is_built_in


def test_a_step_placed_on_the_cpu_gets_its_tiles_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    with tf.Graph().as_default():
        anywhere = tf.zeros([])
        with tf.device("/cpu:0"):
            placed = tf.zeros([])
    assert launch.device_of(anywhere).sizes == GPU
    assert launch.device_of(placed).sizes.tile_bytes == CPU.tile_bytes
