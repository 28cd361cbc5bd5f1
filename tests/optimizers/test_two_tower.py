"""`TwoTower.fit` with `IdEmbedding` towers, against float64 NumPy."""

import functools
from pathlib import Path

import numpy as np
import pytest

from tests.frameworks import NAME, keras, skip_if_older_than_the_fixtures
from tests.optimizers import lazy
from tests.optimizers.lazy import START, assert_close, fit, table, trained
from tfrs_logq._frameworks import xp
from tfrs_logq._keras import tables
from tfrs_logq.models import TwoTower
from tfrs_logq.optimizers import LazyAdam

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]


def compiled(optimizer, start=START, **options):
    layers = [table(part) for part in start]
    model = TwoTower(layers[0], layers[-1], None)
    model.compile(optimizer, **options)
    return model, layers


@pytest.mark.parametrize("start", [START, START[:1]], ids=["two tables", "a shared table"])
def test_with_a_schedule_decay_and_several_steps_in_each_execution(start, is_sparse):
    schedule, rate = lazy.halving()
    model, layers = compiled(LazyAdam(schedule, weight_decay=0.5), start, steps_per_execution=2)
    expected, loss = trained(start, rate=rate, decay=0.5)
    assert fit(model) == pytest.approx(loss, 1e-4)
    assert_close(layers, expected)
    assert is_sparse == {True}


@pytest.mark.backends("tensorflow", "torch")
def test_with_jit_compile(is_sparse, monkeypatch):
    if NAME == "torch":
        import torch

        # It traces as usual, and skips the slow generation of C++.
        monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    model, layers = compiled(LazyAdam(0.1), START[:1], jit_compile=True)
    fit(model)
    assert_close(layers, trained(START[:1])[0])
    assert is_sparse == {True}


def test_the_norm_that_is_clipped_is_that_of_the_summed_rows(is_sparse):
    model, layers = compiled(LazyAdam(0.1, global_clipnorm=0.5), START[:1])
    fit(model)
    assert_close(layers, trained(START[:1], lambda g, _: g * 0.5 / np.linalg.norm(g))[0])
    assert is_sparse == {True}


def test_loss_scaling_skips_a_step_that_overflows_and_stays_sparse(is_sparse):
    model, layers = compiled(keras.mixed_precision.LossScaleOptimizer(LazyAdam(0.1)))
    fit(model, sample_weight=np.full(len(lazy.USERS), 1e36))
    assert_close(layers, START)
    fit(model, sample_weight=np.ones(len(lazy.USERS)))
    # Keras 2 counts the skipped steps.
    assert_close(layers, trained(skipped=0 if hasattr(keras, "ops") else 4)[0])
    assert is_sparse == {True}


def test_a_gradient_that_reaches_the_table_directly_is_counted():
    class Penalised(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.rows = table(START[0])

        def call(self, users):
            self.add_loss(xp.sum(xp.asarray(self.rows.embeddings)[40:50] ** 2))
            return self.rows(users)

    def penalised(gradient, weights):
        gradient[0, 40:50] += 2 * weights[0, 40:50]
        return gradient

    model = TwoTower(Penalised(), table(START[1]), None)
    model.compile(LazyAdam(0.1))
    fit(model)
    assert_close([model.query_tower.rows, model.item_tower], trained(START, penalised)[0])


@pytest.mark.backends("jax")
def test_a_read_inside_another_transformation_is_counted():
    import jax

    class Recomputed(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.rows = table(START[0])

        def call(self, users):
            return jax.checkpoint(lambda users: self.rows(users))(users)

    model = TwoTower(Recomputed(), table(START[1]), None)
    model.compile(LazyAdam(0.1))
    fit(model)
    assert_close([model.query_tower.rows, model.item_tower], trained()[0])


def test_adam_is_right_on_a_table_that_lazy_adam_has_trained():
    earlier = LazyAdam(0.1)
    model, layers = compiled(earlier, START[:1])
    layers[0].sparse = True
    earlier.build(model.trainable_variables)
    model.compile(keras.optimizers.Adam(0.1))
    fit(model)
    assert_close(layers, trained(START[:1], lazy=False)[0])


def test_training_goes_on_from_a_backup_and_from_a_file(tmp_path, monkeypatch):
    # As for a large table.
    monkeypatch.setattr(tables, "_LARGE", 1)

    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                raise InterruptedError

    def backup():
        return keras.callbacks.BackupAndRestore(str(tmp_path / "backup"))

    with pytest.raises(InterruptedError):
        fit(compiled(LazyAdam(0.1, weight_decay=0.5))[0], epochs=2, callbacks=[backup(), Crash()])
    model, _ = compiled(LazyAdam(0.1, weight_decay=0.5))
    fit(model, epochs=2, callbacks=[backup()])
    model.save(path := str(tmp_path / "model.keras"))
    fit(model := keras.models.load_model(path))
    assert_close([model.query_tower, model.item_tower], trained(epochs=3, decay=0.5)[0])


@pytest.mark.keras3
def test_a_file_that_pytorch_saved_with_a_decay_trains_once_it_is_compiled_again():
    skip_if_older_than_the_fixtures()
    model = keras.models.load_model(Path(__file__).parent / "fixtures" / "lazy_adam.keras")
    assert model.item_tower.ids[:2].tolist() == ["item 0", "item 1"]
    start = np.float64([lazy.values(tower) for tower in (model.query_tower, model.item_tower)])
    with pytest.raises(ValueError, match="compile the model again"):
        fit(model)
    model.compile(LazyAdam(0.1, weight_decay=0.1))
    fit(model)
    assert_close([model.query_tower, model.item_tower], trained(start, decay=0.1)[0])


@pytest.mark.keras3
@pytest.mark.parametrize("scales", [False, True])
def test_inside_a_multi_optimizer(is_sparse, scales):
    if not hasattr(keras.optimizers, "MultiOptimizer"):
        pytest.skip("This Keras has none.")
    layers, own, other = [table(part) for part in START], LazyAdam(0.1), keras.optimizers.Adam(0.1)
    optimizer = keras.optimizers.MultiOptimizer(
        lambda x: own if x is layers[0].embeddings else other
    )
    model = TwoTower(*layers, None)
    model.compile(keras.optimizers.LossScaleOptimizer(optimizer) if scales else optimizer)
    fit(model)
    assert_close(layers, trained(lazy=np.array([[True], [False]]))[0])
    assert is_sparse == {True}


@pytest.mark.backends("torch")
def test_in_a_process_group_of_one(is_sparse, tmp_path, monkeypatch):
    from torch import distributed

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model, layers = compiled(LazyAdam(0.1))
        fit(model)
    finally:
        distributed.destroy_process_group()
    assert_close(layers, trained()[0])
    assert is_sparse == {True}
