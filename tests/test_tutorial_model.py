"""A model in the style of TFRS's tutorials learns better under each loss than under TFRS's task.

Equal values on one batch can't show a formula that a model is able to cheat, so this trains.
"""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tfrs_logq import datasets, evaluation, frequency, losses

pytestmark = [pytest.mark.keras2, pytest.mark.slow]

layers = tf.keras.layers
WIDTH, EPOCHS, BATCH = 32, 3, 2048
LOSSES = ("LogQSoftmax", "NoPositiveSoftmax", "RefinedSoftmax", "BilateralSoftmax")


@functools.cache
def movielens():
    log = datasets.load("ml-small", min_item_rows=20)
    return log, *datasets.split(log, seed=0)


def rows_of(log):
    users, items = log.pairs.T
    return {
        "user": log.user_ids[users],
        "time": log.timestamps.astype("float32"),
        "item": log.item_ids[items],
        "title": log.titles[items],
    }


def tower(parts, is_unit):
    """`parts` has the layers for each feature."""
    x = {
        name: tf.keras.Input((), dtype="float32" if name == "time" else "string") for name in parts
    }
    joined = layers.Concatenate()([tf.keras.Sequential(parts[name])(x[name]) for name in parts])
    output = layers.Dense(WIDTH)(joined)
    return tf.keras.Model(x, layers.UnitNormalization()(output) if is_unit else output)


def looked_up(ids):
    return [layers.StringLookup(vocabulary=list(ids)), layers.Embedding(len(ids) + 1, WIDTH)]


def towers(log, is_unit):
    edges = np.linspace(log.timestamps.min(), log.timestamps.max(), 100)
    bucket = [layers.Discretization(edges.tolist()), layers.Embedding(len(edges) + 1, WIDTH)]
    words = layers.TextVectorization(max_tokens=2000)
    words.adapt(tf.constant(log.titles))
    title = [words, layers.Embedding(2000, WIDTH, mask_zero=True), layers.GlobalAveragePooling1D()]
    return (
        tower({"user": looked_up(log.user_ids), "time": bucket}, is_unit),
        tower({"item": looked_up(log.item_ids), "title": title}, is_unit),
    )


def ndcg_after_training(task, is_unit, passes_query_ids=False):
    import tensorflow_recommenders as tfrs

    class Model(tfrs.Model):
        def __init__(self):
            super().__init__()
            (self.queries, self.items), self.task = towers(log, is_unit), task

        def compute_loss(self, rows, training=False):
            queries = self.queries({name: rows[name] for name in ("user", "time")})
            items = self.items({name: rows[name] for name in ("item", "title")})
            own = {"query_ids": rows["user"]} if passes_query_ids else {}
            return self.task(queries, items, candidate_ids=rows["item"], **own)

    log, train, test = movielens()
    tf.keras.utils.set_random_seed(0)
    order = np.random.default_rng(0).permutation(len(train.pairs))
    rows = {name: column[order] for name, column in rows_of(train).items()}
    model = Model()
    model.compile(tf.keras.optimizers.Adagrad(0.1))
    batches = tf.data.Dataset.from_tensor_slices(rows).batch(BATCH).cache()
    model.fit(batches, epochs=EPOCHS, verbose=0)
    latest = np.zeros(log.num_users, "float32")
    np.maximum.at(latest, train.pairs[order, 0], rows["time"])
    queries = model.queries({"user": log.user_ids, "time": latest})
    items = model.items({"item": log.item_ids, "title": log.titles})
    return evaluation.evaluate(queries.numpy(), items.numpy(), test.pairs, train.pairs)["ndcg@20"]


def temperature(is_unit):
    return 0.2 if is_unit else None


@functools.cache
def uncorrected(is_unit):
    import tensorflow_recommenders as tfrs

    return ndcg_after_training(tfrs.tasks.Retrieval(temperature=temperature(is_unit)), is_unit)


@pytest.mark.parametrize("passes_query_ids", [False, True], ids=["no query ids", "query ids"])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("is_unit", [False, True], ids=["dot product", "unit vectors"])
def test_each_loss_beats_the_uncorrected_task(is_unit, loss, passes_query_ids):
    from tfrs_logq import tasks

    counts = frequency.ItemFrequency()
    counts.adapt(rows_of(movielens()[1])["item"])
    task = tasks.Retrieval(
        getattr(losses, loss)(), temperature=temperature(is_unit), frequency=counts
    )
    score = ndcg_after_training(task, is_unit, passes_query_ids)
    assert score > 1.3 * uncorrected(is_unit)
