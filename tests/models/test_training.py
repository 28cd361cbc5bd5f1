"""`TwoTower` under `fit` and `evaluate`, against the reference."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks, reference
from tests.frameworks import embedding, keras
from tests.models import towers
from tests.models.towers import INPUTS, ITEM_TABLE, ITEMS, TARGETS, USER_TABLE, USERS, rows
from tests.workflows.processes import run_python
from tfrs_logq import evaluation, losses, metrics
from tfrs_logq.frequency import StreamingFrequency
from tfrs_logq.models import TwoTower

pytestmark = pytest.mark.both_keras


def make(query_tower=None, item_tower=None, loss=None, rate=0.0, **options):
    frequency = options.pop("frequency", None) or towers.frequency()
    both = query_tower or embedding(USER_TABLE), item_tower or embedding(ITEM_TABLE)
    model = TwoTower(*both, frequency, loss, **options)
    model.compile(keras.optimizers.SGD(rate))
    return model


def test_the_logs_hold_the_mean_loss_per_row():
    model = make(loss_metrics=[metrics.RobustnessRadius()])
    held_out = (USERS[:5], {"item_ids": ITEMS[:5], "exclude_ids": np.full((5, 1), 2)})
    logs = model.fit(USERS, ITEMS, 5, shuffle=False, verbose=0, validation_data=held_out).history
    by_batch = [rows(USER_TABLE[USERS[part]], ITEMS[part]) for part in (slice(5), slice(5, 8))]
    assert set(logs) == {"loss", "robustness_radius", "val_loss", "val_robustness_radius"}
    assert_allclose(logs["loss"], np.concatenate(by_batch).mean(), rtol=1e-5)
    excluded = rows(USER_TABLE[:5], ITEMS[:5], exclude=[[2]] * 5)
    assert_allclose(logs["val_loss"], excluded.mean(), rtol=1e-5)


@pytest.mark.parametrize("reduction", ["sum", "sum_over_batch_size"])
def test_a_step_follows_the_weighted_loss_and_both_towers_regularisers(reduction):
    def tower(table, size):
        penalties = {
            f"{name}_regularizer": keras.regularizers.L2(size)
            for name in ("embeddings", "activity")
        }
        return embedding(table, **penalties)

    users, items, weights = np.arange(5), np.arange(1, 6), np.float32([1, 2, 0.5, 0.5, 1])
    divisor = 1 if reduction == "sum" else 5
    # Whether an activity loss is divided by the batch size depends on the version of Keras.
    probe = keras.layers.Activation("linear", activity_regularizer=keras.regularizers.L2(1.0))
    probe(frameworks.constant(np.ones((5, 1), "float32")))
    per_row = float(probe.losses[0]) / 5

    def total(tables):
        result = weights @ rows(tables[0][users], items, tables[1]) / divisor
        for table, ids, size in zip(tables, (users, items), (0.1, 0.3), strict=True):
            result += size * (np.sum(table**2) + np.sum(table[ids] ** 2) * per_row)
        return result

    loss = losses.LogQSoftmax(reduction=reduction)
    model = make(tower(USER_TABLE, 0.1), tower(ITEM_TABLE, 0.3), loss, rate=1.0)
    logs = model.fit(users, items, sample_weight=weights, verbose=0).history
    start = np.float64([USER_TABLE, ITEM_TABLE])
    after = [tower.get_weights()[0] for tower in (model.query_tower, model.item_tower)]
    direction = np.random.default_rng(0).normal(size=start.shape)
    assert_allclose(
        np.sum((start - after) * direction), reference.slope(total, start, direction), 1e-4
    )
    assert_allclose(logs["loss"], total(start) * divisor / 5, rtol=1e-5)


@pytest.mark.parametrize("kind", ["mask", "input", "key"])
def test_only_real_positions_train_and_the_last_is_served(kind):
    padding = 0 if kind == "mask" else 6
    x, y = (np.where(ids == 0, padding, ids) for ids in (INPUTS, TARGETS))
    if kind == "mask":
        model = make(*(embedding(table, mask_zero=True) for table in (USER_TABLE, ITEM_TABLE)))
    elif kind == "input":
        model = make(padding_id=6)
    else:
        x, tower = {"seen": x}, towers.functional([embedding(USER_TABLE)], (3,), "seen")
        model = make(tower, padding_id=6, sequence_key="seen")
    expected = rows(USER_TABLE[INPUTS[INPUTS > 0]], TARGETS[INPUTS > 0]).mean()
    assert_allclose(model.evaluate(x, y, verbose=0), expected, rtol=1e-5)
    assert_allclose(model.embed_queries(x), USER_TABLE[[2, 3, 5]])
    if kind == "input":
        one_each = rows(USER_TABLE[[2, 3, 5]], ITEMS[1:4]).mean()
        assert_allclose(make(padding_id=6).evaluate(x, ITEMS[1:4], verbose=0), one_each, rtol=1e-5)


def test_several_positives_and_own_negatives():
    y = {"item_ids": np.array([[1, 2], [3, 0]]), "negative_ids": np.array([[4], [0]])}
    own = {"negatives": [ITEM_TABLE[[4]]] * 2 + [[]], "exclude": [[1, 2], [1, 2], [3]]}
    expected = rows(USER_TABLE[[0, 0, 1]], [1, 2, 3], **own).mean()
    assert_allclose(make(padding_id=0).evaluate([0, 1], y, verbose=0), expected, rtol=1e-5)


@pytest.mark.parametrize("weights", [[2.0, 0.5], [[1.0, 3.0], [0.5, 9.0]]])
def test_weights_beside_a_dict_of_targets(weights):
    y = {"item_ids": np.array([[1, 2], [3, 0]]), "exclude_ids": np.array([[3], [1]])}
    each = rows(USER_TABLE[[0, 0, 1]], [1, 2, 3], exclude=[[1, 2, 3], [1, 2, 3], [3, 1]])
    by_row = np.broadcast_to(np.reshape(weights, (2, -1)), (2, 2)).ravel()[:3]
    expected, model = np.average(each, weights=by_row), make(padding_id=0)
    held_out = ([0, 1], y, weights)
    logs = model.fit([0, 1], y, sample_weight=weights, validation_data=held_out, verbose=0).history
    evaluated = model.evaluate([0, 1], y, sample_weight=weights, verbose=0)
    assert_allclose([*logs["loss"], *logs["val_loss"], evaluated], expected, rtol=1e-5)


@pytest.mark.slow
def test_callbacks_stop_early_and_resume(tmp_path):
    class CrashError(Exception):
        pass

    def crash(epoch, logs):
        if epoch == 2:
            raise CrashError

    def train(*more):
        keras.utils.set_random_seed(0)
        both = (keras.layers.Embedding(7, 3) for _ in "qi")
        model = TwoTower(*both, StreamingFrequency(32, half_life=8))
        model.compile(keras.optimizers.Adam(0.1))
        ranking = evaluation.EvaluateRanking(
            lambda: (model.embed_queries(range(7)), model.embed_items(range(7))),
            np.stack([USERS, ITEMS], 1),
        )
        stop = keras.callbacks.EarlyStopping("val_recall@20", patience=3, mode="max")
        callbacks = [ranking, *more] if more else [ranking, stop]
        logs = model.fit(
            USERS, ITEMS, epochs=4 if more else 9, verbose=0, shuffle=False, callbacks=callbacks
        )
        return model.get_weights()[:2], logs.epoch

    expected, epochs = train()
    assert epochs == [0, 1, 2, 3]
    backup = keras.callbacks.BackupAndRestore
    with pytest.raises(CrashError):
        train(backup(str(tmp_path)), keras.callbacks.LambdaCallback(on_epoch_begin=crash))
    resumed, epochs = train(backup(str(tmp_path)))
    assert epochs == [2, 3]
    assert_allclose(resumed, expected, atol=1e-5)


def test_a_tf_data_dataset():
    tf = pytest.importorskip("tensorflow")
    data = tf.data.Dataset.from_tensor_slices((USERS, {"item_ids": ITEMS})).batch(8)
    model = make()
    assert_allclose(
        model.fit(data, verbose=0).history["loss"], rows(USER_TABLE[USERS], ITEMS).mean(), 1e-5
    )
    assert_allclose(model.embed_queries(data), USER_TABLE[USERS])
    if frameworks.NAME != "tensorflow":
        with pytest.raises(tf.errors.InvalidArgumentError, match="cuts them to 32 bits"):
            model.fit(tf.data.Dataset.from_tensors((USERS, ITEMS + 2**32)), verbose=0)


@pytest.mark.backends("tensorflow")
def test_replicas_take_the_step_of_one_device(strategy):
    def step():
        item_tower = embedding(ITEM_TABLE, embeddings_regularizer="l2")
        model = make(item_tower=item_tower, rate=0.5, cross_replica=True)
        return model.fit(USERS, ITEMS, 8, verbose=0).history["loss"], item_tower.get_weights()

    with strategy.scope():
        spread = step()
    for ours, expected in zip(spread, step(), strict=True):
        assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.backends("jax", "torch")
@pytest.mark.parametrize("place", ["x", "y", "validation_data"])
def test_fit_refuses_ids_that_keras_would_cut(place):
    wide = {
        "x": USERS + 2**32,
        "y": {"item_ids": ITEMS + 2**32},
        "validation_data": (USERS, ITEMS + 2**32),
    }
    with pytest.raises(ValueError, match=f"`{place}.* cuts them to 32 bits"):
        make().fit(**{"x": USERS, "y": ITEMS, place: wide[place]}, verbose=0)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: make().fit(INPUTS, TARGETS), "needs `padding_id`"),
        (lambda: make().fit(USERS, {"ids": ITEMS}), r"dict with `item_ids`.*got \['ids'\]"),
        (lambda: make().fit(USERS), "`y` must be the item ids"),
        (lambda: [(m := make()).compile("adam", "mse"), m.fit(USERS, ITEMS)], "Give `loss=`"),
        (lambda: make(loss=losses.LogQSoftmax(reduction="none")), "reduce to one number"),
        (lambda: make().recommender([1, 2]), "Call `fit` or `adapt` first"),
        (
            lambda: make(
                towers.functional([embedding(USER_TABLE)], (3,), "seen"), padding_id=0
            ).fit({"seen": INPUTS}, TARGETS),
            r"`sequence_key` must name its sequence among \['seen'\]",
        ),
    ],
)
def test_slips_are_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_a_schedule_needs_no_config_to_train():
    class Constant(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1

    plain, scheduled = make(rate=0.1), make(rate=Constant())
    for model in (plain, scheduled):
        model.fit(USERS, ITEMS, shuffle=False, verbose=0)
    assert_allclose(scheduled.item_tower.get_weights(), plain.item_tower.get_weights(), 1e-6)


@pytest.mark.keras3
@pytest.mark.backends("tensorflow")
@pytest.mark.parametrize("is_spread", [False, True])
def test_a_repeated_ids_gradients_are_added_before_they_are_squared(is_spread, strategy):
    users = np.array([0, 1, 0, 0, 1, 0, 0, 0])
    with strategy.scope() if is_spread else contextlib.nullcontext():
        model = make(cross_replica=True)
        model.compile(keras.optimizers.Adam(0.1))
    model.fit(users, ITEMS, 8, verbose=0)
    # Adam's first step moves each number by the rate, whatever its gradient.
    assert_allclose(abs(model.embed_queries([0, 1]) - USER_TABLE[:2]), 0.1, rtol=1e-3)


def test_class_weights_go_by_item():
    x, y = INPUTS[[0, 2]], TARGETS[[0, 2]]
    each = rows(USER_TABLE[x[x > 0]], y[x > 0])
    logs = make(padding_id=0).fit(x, y, class_weight={2: 4.0}, sample_weight=[1, 3], verbose=0)
    assert_allclose(logs.history["loss"], np.average(each, weights=[4, 1, 3, 3, 12]), rtol=1e-5)


def test_half_precision_scales_the_loss_also_after_loading(tmp_path):
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = TwoTower(keras.layers.Embedding(7, 3), keras.layers.Embedding(7, 3))
        model.compile("adam")
    finally:
        keras.mixed_precision.set_global_policy("float32")
    model.fit(USERS, ITEMS, verbose=0)
    model.save(tmp_path / "model.keras")
    for each in (model, keras.models.load_model(tmp_path / "model.keras")):
        assert isinstance(each.optimizer, keras.mixed_precision.LossScaleOptimizer)
        assert type(each.optimizer.inner_optimizer).__name__ == "Adam"
    scores = model.embed_queries([1]) @ model.embed_items(range(7)).T
    assert_allclose(model.recommender(range(7), 1).predict([1], verbose=0)[0], scores.max(), 1e-5)


def test_a_tower_cannot_be_replaced():
    model = make()
    with pytest.raises(AttributeError, match="`item_tower` can't be replaced"):
        model.item_tower = embedding(USER_TABLE)


@pytest.mark.slow
@pytest.mark.backends("torch")
def test_jit_compile_compiles_both_towers(monkeypatch):
    import torch

    shapes, real = set(), torch.compile

    def backend(graph, inputs):
        shapes.update(tuple(x.shape) for x in inputs if torch.is_tensor(x))
        return graph

    def compile_towers_only(function):
        return real(function, backend=backend) if function.__name__ == "call" else function

    monkeypatch.setattr(torch, "compile", compile_towers_only)
    model = make(embedding(np.r_[USER_TABLE, USER_TABLE]))
    model.jit_compile = True
    loss = model.fit(USERS, ITEMS, verbose=0).history["loss"]
    assert {(14, 3), (7, 3)} <= shapes
    assert_allclose(loss, rows(USER_TABLE[USERS], ITEMS).mean(), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.backends("torch")
def test_two_processes_under_ddp(tmp_path):
    assert run_python("-m", "tests.models.ddp", tmp_path) == "agreed"
