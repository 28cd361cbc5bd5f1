"""Models with every public layer and a `Dense` after them, which Keras has to rebuild on loading.

`python -m tests.workflows.rebuilt FILE...` loads `.keras` files, and prints the models' outputs.
"""

import json
import sys
import warnings

import numpy as np
import tensorflow as tf

from tests.workflows import sampled, toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, layers, losses, sampling


def batch(strings):
    ids = toy.STRING_IDS[toy.ITEMS] if strings else toy.ITEMS + 1000
    columns = {"user": toy.USERS, "item": toy.ITEMS, "id": ids}
    return {name: tf.constant(column) for name, column in columns.items()}


def _make_parts():
    """Named, so that two models have the same paths in their state trees."""
    exact = frequency.ItemFrequency(name="exact")
    streaming = frequency.StreamingFrequency(32, 2, name="streaming")
    items = keras.layers.Embedding(5, 3, name="items")
    return {
        "users": keras.layers.Embedding(4, 3, name="users"),
        "items": items,
        "softmax": layers.SampledSoftmax(
            items,
            None,
            sampled.Scaled(),
            negatives="uniform",
            num_uniform=3,
            catalogue=range(5),
            name="softmax",
        ),
        "exact": exact,
        "streaming": streaming,
        "sampler": sampling.MixedNegatives(streaming, 3, catalogue=exact, name="sampler"),
        "queue": sampling.CandidateQueue(4, 3, name="queue"),
        "head": layers.RetrievalLoss(losses.RefinedSoftmax(), frequency=exact),
        "after": keras.layers.Dense(2, name="after"),
    }


def _forward(part, inputs):
    ids = inputs["id"]
    queries, candidates = part("users")(inputs["user"]), part("items")(inputs["item"])
    q = part("exact")(ids)
    return {
        "exact": q,
        "streaming": part("streaming")(ids),
        "sampler": part("sampler")(ids)[1],
        "queue": part("queue")(candidates, ids, q)[0],
        "head": part("head")(queries, candidates, candidate_ids=ids, query_ids=ids),
        "softmax": part("softmax")(queries, inputs["item"]),
        "after": part("after")(queries),
    }


@keras.utils.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        for name, part in _make_parts().items():
            setattr(self, name, part)

    def call(self, inputs, training=None):
        return _forward(self.__getattribute__, inputs)

    def get_config(self):
        return {"name": self.name}


def trained(style, strings, counts=toy.COUNTS):
    """With random weights, and with state in every layer."""
    data = batch(strings)
    if style == "subclassed":
        model = Subclassed(name="model")
    else:
        inputs = {name: toy.id_input(name, column.dtype.name) for name, column in data.items()}
        model = keras.Model(inputs, _forward(_make_parts().get, inputs), name="model")
    ids = toy.STRING_IDS if strings else np.arange(5) + 1000
    model.get_layer("exact").adapt(np.repeat(ids[: len(counts)], counts))
    model(data, training=True)
    for variable in model.trainable_variables:
        variable.assign(variable * np.random.uniform(1, 2))
    return model


def plain(outputs):
    return {name: np.asarray(tensor).tolist() for name, tensor in outputs.items()}


if __name__ == "__main__":
    warnings.filterwarnings("error", ".*cannot be built automatically")
    outputs = [
        keras.models.load_model(path)(batch(path.endswith("strings.keras")), training=False)
        for path in sys.argv[1:]
    ]
    print(json.dumps(list(map(plain, outputs))))
