"""The search's real trainer, and the losses that it and the benchmark define."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tfrs_logq import losses

pytestmark = [pytest.mark.usefixtures("scripts")]

PAIRS = np.array([[0, 0], [2, 3], [0, 1], [1, 1], [2, 4], [0, 5]])


@pytest.fixture
def trainer():
    from tuning.trainer import Sizes, Trainer

    return Trainer(PAIRS, Sizes(num_users=4, num_items=6, dimensions=4, num_uniform=3))


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_depends_on_each_setting_and_not_on_earlier_runs(trainer):
    from tuning.methods import METHODS, Settings

    settings = Settings(epochs=3, negatives="mixed", exclude_history=True)
    first = trainer.run(METHODS[-1], settings, seed=0)
    changes = {"temperature": 0.5, "learning_rate": 0.1, "knob": 1.3, "activity_power": -1}
    for name, value in {**changes, "weight_decay": 3.0}.items():
        other = trainer.run(METHODS[-1], replace(settings, **{name: value}), seed=0)
        assert np.abs(other.items - first.items).max() > 1e-3, name
    assert np.abs(trainer.run(METHODS[-1], settings, seed=1).items - first.items).max() > 1e-3
    np.testing.assert_allclose(trainer.run(METHODS[-1], settings, 0).items, first.items, atol=1e-6)


def test_the_stock_tasks_mask_hides_histories_but_no_positive(trainer):
    users, ids = [0, 2, 0], [1, 3, 0, 1, 4, 2]
    history = set(map(tuple, PAIRS))
    expected = [
        [row == column or (user, item) not in history for column, item in enumerate(ids)]
        for row, user in enumerate(users)
    ]
    mask = trainer.history_mask(tf.constant(users, tf.int64), tf.constant(ids, tf.int64))
    assert mask.numpy().tolist() == expected


def test_the_tunable_bilateral_loss_is_the_librarys():
    from tuning.methods import TunableBilateral

    batch = [[1, 1, 0, 0]], [[2.0, -1.0, 0.5, 1.0]]
    expected = losses.BilateralSoftmax(3.0, negative_weight=1.3)(*batch)
    assert float(TunableBilateral(tf.Variable(1.3), 3.0)(*batch)) == pytest.approx(float(expected))


def test_the_top_k_weighting_follows_its_formula():
    from published import TopKWeighted

    scores = tf.Variable([[2.0, 0.0, 1.0]])
    with tf.GradientTape() as tape:
        loss = TopKWeighted(tf.Variable(4.0, trainable=False))([[1, 0, 0]], scores)
    log_z = np.log((1 + np.e) / 2)
    weight = 1 / (1 + np.exp(-(2 - log_z + np.log(20)) / 4))
    assert float(loss) == pytest.approx(weight * (log_z - 2))
    slopes = [weight * (1 - weight) / 4 * (log_z - 2) - weight, weight / (1 + np.e)]
    np.testing.assert_allclose(tape.gradient(loss, scores)[0, :2], slopes, rtol=1e-5)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_benchmark_follows_its_protocol_and_starts_inside_its_space(tmp_path):
    import published
    from optuna.trial import FixedTrial

    for name, users in (("train", range(30)), ("test", [4])):
        rows = "".join(f"{user}\t{user % 7}\n" for user in users)
        (tmp_path / f"{name}.tsv").write_text(f"user_procid\titem_procid\n{rows}")
    split = published.read_split(tmp_path)
    train, validation, test = published.with_validation(split)
    assert (len(validation), test.tolist()) == (3, [[4, 4]])
    assert sorted([*train[:, 0], *validation[:, 0]]) == list(range(30))
    for name, preset in published.PRESETS.items():
        contest = published.contest(preset, split, budget=1)
        assert contest.refits == (name == "ml1m")
        for method, starts in contest.starts.items():
            for named in map(method.named, starts):
                assert method.named(contest.space.suggest(FixedTrial(named), method)) == named


def test_the_benchmark_holds_out_a_tenth_of_each_users_rows():
    import published

    sizes = np.array([8, 10, 35, 9, 20, 18])
    rows = np.array([(user, item) for user, size in enumerate(sizes) for item in range(size)])
    shuffled = np.random.default_rng(0).permutation(rows)
    _, validation, _ = published.with_validation(published.Split(shuffled, rows[:1], 6, 35))
    assert len(validation) == 10
    assert np.abs(np.bincount(validation[:, 0], minlength=6) - sizes / 10).max() < 1
