"""On several devices the tables end as on one, and only the rows that were read travel."""

import re
from operator import attrgetter

import numpy as np
import pytest

from tests.frameworks import keras
from tests.optimizers import lazy
from tests.optimizers.lazy import BATCH, ITEMS, NUM_ROWS, START, USERS, assert_close, fit, trained
from tests.workflows.processes import run_python
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import IdEmbedding
from tfrs_logq.models import TwoTower
from tfrs_logq.optimizers import LazyAdam

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]


def compiled(optimizer, **options):
    layers = [
        lazy.table(part, name=name) for part, name in zip(START, ("users", "items"), strict=True)
    ]
    model = TwoTower(*layers, None, **options)
    model.compile(optimizer)
    return model, layers


@pytest.mark.backends("tensorflow")
@pytest.mark.parametrize("scales", [False, True])
def test_mirrored_strategy(strategy, is_sparse, scales):
    with strategy.scope():
        optimizer = LazyAdam(0.1, weight_decay=0.5)
        if scales:
            optimizer = keras.mixed_precision.LossScaleOptimizer(optimizer)
        model, layers = compiled(optimizer, cross_replica=True)
    fit(model)
    assert_close(layers, trained(decay=0.5)[0])
    weight = layers[0].embeddings
    copies = strategy.experimental_local_results(weight.value if hasattr(keras, "ops") else weight)
    np.testing.assert_array_equal(*copies)
    # Had the exchange made the gradient dense, it would have arrived so.
    assert is_sparse == {True}


def compiled_step(model):
    """The step for a batch that is spread over the devices, as `fit` compiles it."""
    import jax

    parts = "trainable_variables", "non_trainable_variables", "optimizer.variables"
    lists = attrgetter(*parts, "metrics_variables")(model)
    state = tuple([variable.value for variable in variables] for variables in lists)
    batch = USERS[:BATCH], ITEMS[:BATCH]
    if distribution := keras.distribution.distribution():
        batch = jax.device_put(batch, distribution.get_data_layout((BATCH,)).backend_layout)
    kept = (None, jax.tree.map(lambda x: x.sharding, state))
    return (
        jax.jit(model.train_step, donate_argnums=0, out_shardings=kept)
        .lower(state, batch)
        .compile()
    )


def largest_exchange(step):
    shapes = re.findall(
        r"= (.*) (?:all-\w+|all-to-all|collective-\w+|reduce-scatter)\(", step.as_text()
    )
    return max(int(size) for size in re.findall(r"\[(\d+)", " ".join(shapes)))


@pytest.mark.backends("jax")
@pytest.mark.parametrize("splits_rows", [False, True], ids=["DataParallel", "ModelParallel"])
def test_a_keras_distribution(splits_rows):
    distribution = keras.distribution.DataParallel()
    if splits_rows:
        mesh = keras.distribution.DeviceMesh((2, 2), ("batch", "rows"))
        layouts = keras.distribution.LayoutMap(mesh)
        layouts["items/embeddings"] = ("rows", None)
        distribution = keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")
    with distribution.scope():
        model, layers = compiled(LazyAdam(0.1))
        fit(model)
        assert largest_exchange(compiled_step(model)) <= 2 * BATCH
    assert_close(layers, trained()[0])
    held = [
        x.value for x in (layers[1].embeddings, *model.optimizer.variables) if "items" in x.path
    ]
    rows_on_a_device = NUM_ROWS // 2 if splits_rows else NUM_ROWS
    assert [len(x.addressable_shards[0].data) for x in held] == [rows_on_a_device] * 2 + [2]


@pytest.mark.backends("jax")
@pytest.mark.parametrize("scales", [False, True])
def test_a_jax_step_neither_copies_nor_sweeps_a_table(scales):
    num_rows = 10**6 + 3
    counts = ItemFrequency.from_counts(every := np.arange(num_rows), 1 + every % 3)
    items = IdEmbedding(num_rows, 2, embeddings_initializer="zeros", normalize=True)
    model, optimizer = TwoTower(items, items, counts), LazyAdam(weight_decay=0.1)
    model.compile(keras.mixed_precision.LossScaleOptimizer(optimizer) if scales else optimizer)
    model.optimizer.build(model.trainable_variables)
    assert compiled_step(model).memory_analysis().temp_size_in_bytes < num_rows


@pytest.mark.backends("torch")
def test_two_processes_under_ddp(tmp_path):
    assert run_python("-m", "tests.optimizers.ddp", tmp_path) == "done"
