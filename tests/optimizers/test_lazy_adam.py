"""The optimizer by itself, and in Keras models other than `TwoTower`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.frameworks import NAME, constant, embedding, keras
from tests.optimizers import lazy
from tests.optimizers.lazy import ITEMS, START, USERS, table, values
from tfrs_logq.optimizers import LazyAdam

pytestmark = pytest.mark.both_keras

WARM_UP = keras.optimizers.schedules.PiecewiseConstantDecay([300], [0.001, 0.06])


def linear(layer, optimizer):
    """The loss is `sum(y * layer(x))`."""
    model = keras.Sequential([keras.Input((None,), dtype="int32"), layer])
    total = keras.ops.sum if hasattr(keras, "ops") else keras.backend.sum
    model.compile(optimizer, lambda y, vectors: total(y * vectors))
    return model


def step(model, rows, g):
    model.train_on_batch(np.array([rows]), np.array(g, "float32").reshape(1, len(rows), -1))


def gradient_of_squares(layer, rows):
    if NAME == "torch":
        layer.zero_grad()
        (layer(constant(rows)) ** 2).sum().backward()
        return layer.embeddings.value.grad
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(layer(constant(rows)) ** 2)
    return tape.gradient(loss, layer.embeddings)


def test_the_worked_case():
    layer = table(np.ones((3, 2)))
    model = linear(layer, LazyAdam(0.1, beta_2=0.9))
    # These values are for a decay of a tenth in each step, which the constructor refuses.
    model.optimizer.weight_decay = 1.0
    # Keras would leave the padding out of its mean.
    layer.compute_mask = lambda *args, **kwargs: None
    step(model, [0, 1, 0], [[1, 0], [3, -4], [2, 4]])
    assert_allclose(values(layer), [[0.81515, 0.78686], [0.81515, 1.01314], [1, 1]], atol=1e-5)
    step(model, [1, 3, 3], [[1, 1], [9, 9], [0, 0]])
    assert_allclose(values(layer), [[0.81515, 0.78686], [0.69425, 0.87244], [1, 1]], atol=1e-5)
    # Row 1's gradients cancel, so it is left alone.
    step(model, [0, 2, 1, 1], [[1, -1], [0, 2], [1, 2], [-1, -2]])
    expected = [[0.61091, 0.68671], [0.69425, 0.87244], [0.729, 0.49619]]
    assert_allclose(values(layer), expected, atol=1e-5)


def test_the_decay_is_exact_after_ten_million_steps():
    layer, optimizer = table(np.ones((2, 1))), LazyAdam(0.01, weight_decay=0.9)
    model = linear(layer, optimizer)
    optimizer.build(layer.weights)
    *_, state, log_decay = optimizer.variables
    # As if each row had just been read, after that many steps.
    done, total = 10**7, np.float32(10**7 * np.log1p(-0.009))
    optimizer.iterations.assign(done)
    log_decay.assign(np.float32([total, 0]))
    state.assign(np.float32([[[1, done], [total, 0]]] * 2))
    for row in 0, 0, 0, 0, 1:
        step(model, [row], [1])
    expected = 0.991**5 - 0.01 / np.sqrt(0.999**5 + 0.001)
    assert values(layer)[1, 0] == pytest.approx(expected, abs=5e-7)


def test_a_row_trains_on_when_the_count_of_steps_is_set_back():
    layer, optimizer = table(np.zeros((1, 1))), LazyAdam(0.1, beta_2=0.9)
    model = linear(layer, optimizer)
    optimizer.build(layer.weights)
    for done in 5000, 0:
        optimizer.iterations.assign(done)
        step(model, [0], [1])
    assert_allclose(values(layer), -0.1 / np.sqrt(0.1) - 0.1 * np.sqrt(0.1 / 0.19), 1e-5)


def test_the_state_is_four_numbers_for_each_row():
    optimizer = LazyAdam(weight_decay=0.1)
    optimizer.build(table(np.ones((1000, 64))).weights)
    assert sum(np.prod(tuple(variable.shape)) for variable in optimizer.variables) < 4010


@pytest.mark.parametrize("is_decayed", [True, False])
def test_any_other_weight_gets_adam_with_its_repeats_added_up(is_decayed):
    layer, optimizer = embedding(np.ones((3, 1))), LazyAdam(0.1, weight_decay=0.5)
    if not is_decayed:
        optimizer.exclude_from_weight_decay(var_names=["embeddings"])
    model, adam = (
        linear(layer, optimizer),
        lazy.Adam(np.ones((3, 1)), 0.1, 0.5 * is_decayed, lazy=False),
    )
    for rows, g in ([0, 0], [3, -1]), ([1, 1], [1, 1]):
        step(model, rows, g)
        adam.step(np.bincount(rows, g, 3)[:, None])
    assert_allclose(values(layer), adam.weight, atol=1e-5)


@pytest.mark.backends("tensorflow", "torch")
def test_a_loop_of_ones_own_gets_sparse_gradients_if_it_asks():
    layer, optimizer, adam = table(START[0], sparse=True), LazyAdam(0.1), lazy.Adam(START[0])
    assert type(layer).from_config(layer.get_config()).sparse
    for rows in [0, 2, 0], [2, 1, 1]:
        gradient = gradient_of_squares(layer, rows)
        assert gradient.is_sparse if NAME == "torch" else hasattr(gradient, "indices")
        optimizer.apply_gradients([(gradient, layer.embeddings)])
        adam.step(2 * adam.weight * np.bincount(rows, minlength=lazy.NUM_ROWS)[:, None])
    lazy.assert_close([layer], [adam.weight])


@pytest.mark.backends("tensorflow", "torch")
def test_after_fit_a_loop_of_ones_own_can_use_adam():
    layer = table(START[0])
    model = linear(layer, LazyAdam(0.1))
    step(model, [0], [1, 1, 1])
    optimizer, adam = keras.optimizers.Adam(0.1), lazy.Adam(values(layer), lazy=False)
    gradient = gradient_of_squares(layer, [0, 2, 0])
    optimizer.apply_gradients([(gradient, layer.embeddings)])
    adam.step(2 * adam.weight * np.bincount([0, 2, 0], minlength=lazy.NUM_ROWS)[:, None])
    lazy.assert_close([layer], [adam.weight])


@pytest.mark.keras2
def test_in_a_tfrs_model():
    import tensorflow as tf
    import tensorflow_recommenders as tfrs

    class Model(tfrs.Model):
        def __init__(self):
            super().__init__()
            self.users, self.items = map(table, START)
            self.task = tfrs.tasks.Retrieval(remove_accidental_hits=True)

        def compute_loss(self, pair, training=False):
            return self.task(self.users(pair[0]), self.items(pair[1]), candidate_ids=pair[1])

    model = Model()
    model.compile(LazyAdam(0.1))
    model.fit(tf.data.Dataset.from_tensor_slices((USERS, ITEMS)).batch(lazy.BATCH), verbose=0)
    lazy.assert_close([model.users, model.items], lazy.trained()[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_ema": True}, "`use_ema`, got True: it would touch every row"),
        ({"gradient_accumulation_steps": 2}, "`gradient_accumulation_steps`"),
        ({"amsgrad": True}, "`amsgrad`"),
        ({"loss_scale_factor": 8.0}, "LossScaleOptimizer"),
        ({"beta_1": 1.0}, "`beta_1`"),
        ({"beta_2": -0.5}, "`beta_2`"),
        ({"epsilon": 0}, "`epsilon`"),
        ({"weight_decay": -1}, "`weight_decay`"),
        ({"learning_rate": 0.03, "weight_decay": 3.0}, "take 9.0% of a table.*Multiply the old"),
        (
            {"learning_rate": WARM_UP, "weight_decay": 1.0},
            r"`learning_rate \* weight_decay` must be at most 0.05",
        ),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LazyAdam(**options)


def test_what_is_set_later_is_refused_at_the_first_step():
    layer, optimizer = table(START[0]), LazyAdam()
    with pytest.raises(ValueError, match=r"must be at most 0\.05"):
        LazyAdam(0.01, weight_decay=1.0).learning_rate = 0.1
    optimizer.use_ema = True
    with pytest.raises(ValueError, match="use_ema"):
        optimizer.build([layer.embeddings])
    layer.embeddings._constraint = keras.constraints.UnitNorm(1)
    with pytest.raises(ValueError, match="no constraint"):
        LazyAdam().build([layer.embeddings])
