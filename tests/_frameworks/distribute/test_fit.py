"""`model.fit` on two replicas takes the steps that the reference takes."""

import numpy as np
import pytest
import tensorflow as tf

from tests._frameworks.distribute import problem
from tfrs_logq import frequency, layers

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]

USERS, ITEMS = np.arange(7) % 3, np.array([0, 1, 2, 1, 3, 0, 1])
P = np.bincount(ITEMS) / len(ITEMS)
START = np.random.default_rng(1).normal(size=(7, 3))
RATE = 0.1


def table_layer():
    """Rows 0 to 2 are the users, and the rest the items."""
    layer = tf.keras.layers.Embedding(*START.shape)
    layer.build([None])
    layer.set_weights([START])
    return layer


def fit(model, batch_size):
    rows = tf.data.Dataset.from_tensor_slices(((USERS, ITEMS), ITEMS))
    model.fit(rows.batch(batch_size), verbose=0, shuffle=False)
    return model.table.get_weights()[0]


def descend(steps, name, reduction):
    """Plain gradient descent. A step is a list of groups of rows that see each other's items."""
    table = START
    for groups in steps:

        def loss(table, groups=groups):
            rows = np.concatenate(
                [
                    problem.row_losses(
                        name,
                        table[USERS[g]],
                        table[3 + ITEMS[g]],
                        q=P[ITEMS[g]],
                        ids=ITEMS[g],
                        remove_hits=True,
                    )
                    for g in groups
                ]
            )
            return problem.reduced(rows, np.ones_like(rows), reduction).sum()

        table = table - RATE * problem.gradient(loss, table)
    return table


@pytest.mark.parametrize(
    ("name", "reduction"), [("logq", "sum"), ("refined", "sum_over_batch_size")]
)
def test_compiled_loss(strategy, name, reduction):
    class Scores(tf.keras.Model):
        def call(self, inputs):
            return tf.matmul(self.table(inputs[0]), self.table(3 + inputs[1]), transpose_b=True)

    with strategy.scope():
        model = Scores()
        model.table = table_layer()
        model.frequency = frequency.ItemFrequency.from_counts(range(4), np.bincount(ITEMS))
        loss = problem.make_loss(name, frequency=model.frequency, reduction=reduction)
        model.compile(tf.keras.optimizers.SGD(RATE), loss, jit_compile=False)
    # A compiled loss sees only its replica's scores, but a mean is over the global batch.
    steps = [[[0, 1], [2, 3]], [[4, 5], [6]]]
    np.testing.assert_allclose(fit(model, 4), descend(steps, name, reduction), atol=1e-5)


def test_retrieval_loss_in_compute_loss(strategy):
    class Towers(tf.keras.Model):
        def call(self, inputs):
            return self.table(inputs[0]), self.table(3 + inputs[1])

        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
            return self.retrieval(*y_pred, candidate_ids=y)

    with strategy.scope():
        model = Towers()
        model.table = table_layer()
        model.retrieval = layers.RetrievalLoss(
            problem.make_loss("refined", reduction="sum_over_batch_size"),
            frequency=frequency.ItemFrequency.from_counts(range(4), np.bincount(ITEMS)),
            cross_replica=True,
        )
        model.compile(tf.keras.optimizers.SGD(RATE), jit_compile=False)
    expected = descend([[[0, 1, 2, 3]], [[4, 5, 6]]], "refined", "sum_over_batch_size")
    np.testing.assert_allclose(fit(model, 4), expected, atol=1e-5)


@pytest.mark.keras2
def test_task_in_a_tfrs_model_with_an_empty_last_shard(strategy):
    import tensorflow_recommenders as tfrs

    from tfrs_logq import tasks

    class Model(tfrs.Model):
        def compute_loss(self, inputs, training=False):
            (users, items), _ = inputs
            return self.task(self.table(users), self.table(3 + items), candidate_ids=items)

    with strategy.scope():
        model = Model()
        model.table = table_layer()
        model.task = tasks.Retrieval(
            remove_accidental_hits=True,
            frequency=frequency.ItemFrequency.from_counts(range(4), np.bincount(ITEMS)),
            cross_replica=True,
        )
        model.compile(tf.keras.optimizers.SGD(RATE))
    expected = descend([[list(range(6))], [[6]]], "logq", "sum")
    np.testing.assert_allclose(fit(model, 6), expected, atol=1e-5)
