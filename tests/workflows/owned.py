"""A model whose tables, temperatures and loss metrics are reachable only through their owners.

Its files find that state by paths such as `task/_layer/_frequency`, so they pin those names.
"""

import numpy as np
import tensorflow as tf

from tests.workflows import models, toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, losses, metrics, sampling

FILES = {"checkpoint": "checkpoint", "weights": "owned.weights.h5", "keras": "owned.keras"}
OWNERS = ["layer"] if toy.IS_KERAS_3 else ["layer", "task"]
TEMPERATURE, SCALE = 0.75, 3.0


def _head(kind, table, is_saved):
    temperature = (keras.Variable if toy.IS_KERAS_3 else tf.Variable)(
        TEMPERATURE if is_saved else 2.0
    )
    return models.head_class(kind)(
        losses.RefinedSoftmax(),
        frequency=table,
        temperature=temperature,
        loss_metrics=[metrics.MeanLoss(f"{kind}_{type(table).__name__}")],
    )


@keras.utils.register_keras_serializable(package="tests")
class Owned(keras.Model):
    """Unless `is_saved`, it has other counts and temperatures than the files."""

    def __init__(self, is_saved=False, **kwargs):
        super().__init__(**kwargs)

        def exact():
            ids, counts = (range(5), toy.COUNTS) if is_saved else ([0, 1, 7], [1, 2, 3])
            return frequency.ItemFrequency.from_counts(list(ids), counts)

        def streaming():
            layer = frequency.StreamingFrequency(num_buckets=32, num_hashes=2, half_life=1e12)
            layer(np.repeat(np.arange(5), toy.COUNTS if is_saved else 1), training=True)
            return layer

        self.users, self.items = models.towers()
        for kind in OWNERS:
            setattr(self, kind, _head(kind, exact(), is_saved))
            setattr(self, f"streaming_{kind}", _head(kind, streaming(), is_saved))
        self.sampler = sampling.MixedNegatives(streaming(), 3, seed=0, catalogue=exact())
        self.after = keras.layers.Dense(1, use_bias=False)

    def heads(self):
        names = [prefix + kind for kind in OWNERS for prefix in ("", "streaming_")]
        return {name: getattr(self, name) for name in names}

    def call(self, batch):
        embeddings = self.users(batch["user"]), self.items(batch["item"])
        outputs = {
            name: head(*embeddings, candidate_ids=batch["item"], training=False)
            for name, head in self.heads().items()
        }
        outputs["q"] = self.sampler(batch["item"], training=False)[1][:9]
        outputs["after"] = self.after(tf.ones([1, 1]))
        return outputs

    def get_config(self):
        return {"name": self.name}


def batch():
    return {"user": tf.constant(toy.USERS), "item": tf.constant(toy.ITEMS)}


def built(is_saved=False):
    model = Owned(is_saved)
    model(batch())
    return model


def save(folder):
    model = built(is_saved=True)
    model.after.set_weights([np.full((1, 1), SCALE)])
    tf.train.Checkpoint(model=model).write(str(folder / FILES["checkpoint"]))
    model.save_weights(str(folder / FILES["weights"]))
    model.save(str(folder / FILES["keras"]))
