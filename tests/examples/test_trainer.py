"""The search's real trainer, and the parts that it is made of."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tfrs_logq import losses

pytestmark = [pytest.mark.usefixtures("scripts")]

PAIRS = np.array([[0, 0], [2, 3], [0, 1], [1, 1], [2, 4], [0, 5]])


@pytest.fixture
def train():
    from tuning.trainer import Sizes, Trainer

    trainer = Trainer(PAIRS, Sizes(num_users=4, num_items=6, num_uniform=3))

    def item_vectors(method, settings, seed=0):
        trainer.fit(method, settings, seed)
        return trainer.embeddings()[1]

    return item_vectors


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_depends_on_each_setting_and_not_on_earlier_runs(train):
    from tuning.methods import BY_NAME, Settings

    method = BY_NAME["BilateralSoftmax"]
    settings = Settings(width=4, epochs=3, negatives="mixed", exclude_history=True)
    first = train(method, settings)
    assert first.shape == (6, 4)
    changes = {"temperature": 0.5, "learning_rate": 0.1, "knob": 1.3, "activity_power": -1}
    for name, value in {**changes, "weight_decay": 3.0}.items():
        assert np.abs(train(method, replace(settings, **{name: value})) - first).max() > 1e-3, name
    assert np.abs(train(method, settings, seed=1) - first).max() > 1e-3
    np.testing.assert_allclose(train(method, settings), first, atol=1e-6)


@pytest.mark.slow
def test_the_stock_task_and_two_tower_train_the_same_model_with_q_and_without(train):
    from tuning.methods import BY_NAME, Settings

    settings, ours = Settings(width=4, epochs=3, activity_power=-1), BY_NAME["LogQSoftmax"]
    corrected, plain = (train(replace(ours, passes_q=q), settings) for q in (True, False))
    np.testing.assert_allclose(train(BY_NAME["stock TFRS"], settings), plain, atol=1e-4)
    by_hand = train(BY_NAME["stock TFRS, q by hand"], settings)
    np.testing.assert_allclose(by_hand, corrected, atol=1e-4)
    assert np.abs(corrected - plain).max() > 1e-2


def test_the_optimizer_is_adamw_at_a_rate_that_decays_along_a_cosine():
    from tuning.towers import CosineAdamW

    optimizer, table, expected = CosineAdamW(), tf.Variable([2.0]), 2.0
    optimizer.restart(learning_rate=0.1, weight_decay=0.5, steps=3)
    for rate in 0.1, 0.075, 0.025:
        # With a constant gradient, each of Adam's steps is as long as the rate.
        optimizer.apply_gradients([(tf.constant([4.0]), table)])
        expected = expected * (1 - 0.5 * rate) - rate
        assert table.numpy()[0] == pytest.approx(expected, rel=1e-5)


def test_the_stock_tasks_mask_hides_histories_but_no_positive():
    from tuning.stock import history_mask

    users, ids = [0, 2, 0], [1, 3, 0, 1, 4, 2]
    history = set(map(tuple, PAIRS))
    expected = [
        [row == column or (user, item) not in history for column, item in enumerate(ids)]
        for row, user in enumerate(users)
    ]
    seen = tf.ragged.constant([PAIRS[PAIRS[:, 0] == user, 1].tolist() for user in users], tf.int64)
    mask = history_mask(seen, tf.constant(ids, tf.int64))
    assert mask.numpy().tolist() == expected


def test_the_tunable_bilateral_loss_is_the_librarys():
    from tuning.methods import TunableBilateral

    batch = [[1, 1, 0, 0]], [[2.0, -1.0, 0.5, 1.0]]
    expected = losses.BilateralSoftmax(3.0, negative_weight=1.3)(*batch)
    assert float(TunableBilateral(tf.Variable(1.3), 3.0)(*batch)) == pytest.approx(float(expected))
