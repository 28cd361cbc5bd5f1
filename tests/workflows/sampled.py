"""A model with `SampledSoftmax` on a shared tower, and on a feature tower with a user's loss."""

import numpy as np
import tensorflow as tf

from tests.workflows import toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, layers, losses

FILES = {"checkpoint": "checkpoint", "weights": "sampled.weights.h5", "keras": "sampled.keras"}
SCALE, GAIN = 1.5, 0.5


@keras.utils.register_keras_serializable(package="tests")
class Scaled(losses.RowLoss):
    """`NoPositiveSoftmax` times a trainable number."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.scale = (keras.Variable if toy.IS_KERAS_3 else tf.Variable)(1.0, name="scale")

    def row_loss(self, rows):
        return self.scale * (rows.log_sum - rows.log_count - rows.positive)


@keras.utils.register_keras_serializable(package="tests")
class Sampled(keras.Model):
    """Its queries are items too. It has random weights and an empty table until it is `filled`."""

    def __init__(self, cross_replica=False, **kwargs):
        super().__init__(**kwargs)
        table = frequency.ItemFrequency()
        self.items = keras.layers.Embedding(5, 3)
        self.shared = layers.SampledSoftmax(self.items, table, negatives="all", padding_id=-1)
        tower = keras.Sequential(
            [keras.layers.Embedding(5, 3), keras.layers.Dense(3, use_bias=False)]
        )
        self.featured = layers.SampledSoftmax(tower, table, Scaled(), cross_replica=cross_replica)

    def call(self, batch):
        queries = self.items(batch["user"])
        return {
            "shared": self.shared(queries, batch["item"]),
            "featured": self.featured(queries, batch["item"]),
        }

    def get_config(self):
        return {"name": self.name}


def batch(rows=slice(None)):
    return {"user": tf.constant(toy.USERS[rows]), "item": tf.constant(toy.ITEMS[rows])}


def built(counts=(1, 1, 2, 1, 1), **arguments):
    model = Sampled(**arguments)
    model.shared._frequency.adapt(np.repeat(np.arange(5), counts))
    model(batch())
    return model


def filled(**arguments):
    model = built(toy.COUNTS, **arguments)
    model.items.set_weights([toy.ITEM_TABLE])
    model.featured._item_tower.set_weights([toy.ITEM_TABLE[::-1], GAIN * np.eye(3)])
    model.featured._loss.scale.assign(SCALE)
    return model


def expected():
    scores = toy.ITEM_TABLE[toy.USERS] @ toy.ITEM_TABLE.T
    full = np.log(np.exp(scores).sum(1)) - scores[range(9), toy.ITEMS]
    rows = toy.row_losses("no_positive", tables=(toy.ITEM_TABLE, GAIN * toy.ITEM_TABLE[::-1]))
    return {"shared": full.sum(), "featured": SCALE * rows.sum()}


def save(folder):
    model = filled()
    tf.train.Checkpoint(model=model).write(str(folder / FILES["checkpoint"]))
    model.save_weights(str(folder / FILES["weights"]))
    model.save(str(folder / FILES["keras"]))
