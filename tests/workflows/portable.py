"""Keras 3 models for any back end: `keras` and `keras.ops` alone, and ids that fit in 32 bits.

Importing this registers the classes that the files name. `losses_of(load_model(file))` must then
give the file's entry in the `losses.json` beside it.
"""

import json

import keras
import numpy as np

from tfrs_logq import frequency, layers, losses

USERS = np.array([0, 1, 2, 3, 1, 0, 3, 2, 1], "int32")
ITEMS = np.array([0, 1, 2, 1, 3, 4, 0, 0, 2], "int32")
COUNTS = [40, 25, 20, 10, 5]
# Float32 would merge the last two.
IDS = np.array([0, 7, 1000, 2**31 - 2, 2**31 - 1], "int32")
# Only "mixed" depends on the random generator: "mixed_one_item" can draw nothing but item 3.
NAMES = ["exact", "streaming", "mixed", "mixed_one_item", "compiled"]


def _head(name, items):
    if name in ("exact", "streaming"):
        table = (
            frequency.ItemFrequency.from_counts(IDS, COUNTS)
            if name == "exact"
            else frequency.StreamingFrequency(num_buckets=32, num_hashes=2, half_life=12)
        )
        return layers.RetrievalLoss(losses.RefinedSoftmax(), frequency=table, temperature=0.5)
    table = frequency.ItemFrequency.from_counts(np.arange(5), COUNTS)
    catalogue = [3] if name == "mixed_one_item" else None
    return layers.SampledSoftmax(
        items, table, negatives="mixed", num_uniform=3, catalogue=catalogue, seed=5
    )


@keras.saving.register_keras_serializable(package="tests")
class Scores(keras.layers.Layer):
    def call(self, queries, candidates):
        return keras.ops.matmul(queries, keras.ops.transpose(candidates))


def _model(name):
    """Functional, so that the file holds the config of the layer or the loss."""
    inputs = {key: keras.Input((), dtype="int32", name=key) for key in ("user", "item", "id")}
    users = keras.layers.Embedding(4, 3, name="users")
    items = keras.layers.Embedding(5, 3, name="items")
    queries, candidates = users(inputs["user"]), items(inputs["item"])
    for tower, wave in ((users, np.sin), (items, np.cos)):
        tower.set_weights([wave(np.arange(1, 3 * tower.input_dim + 1).reshape(-1, 3) ** 2)])
    if name == "compiled":
        model = keras.Model(inputs, Scores()(queries, candidates))
        table = frequency.ItemFrequency.from_counts(IDS, COUNTS)
        model.compile(loss=losses.LogQSoftmax(frequency=table, temperature=0.5))
        return model
    head = _head(name, items)
    if name.startswith("mixed"):
        return keras.Model(inputs, head(queries, inputs["item"]))
    return keras.Model(inputs, head(queries, candidates, candidate_ids=inputs["id"]))


def _loss(model, training, rows=slice(None)):
    batch = {"user": USERS[rows], "item": ITEMS[rows], "id": IDS[ITEMS[rows]]}
    batch = {key: keras.ops.convert_to_tensor(column) for key, column in batch.items()}
    output = model(batch, training=training)
    if model.compiled:
        output = model.loss(batch["id"], output)
    return float(keras.ops.convert_to_numpy(output))


def losses_of(model):
    """The loss on the saved state, and then in a training call, which moves that state on."""
    return [_loss(model, training) for training in (False, True)]


def save(folder):
    folder.mkdir()
    stored = {}
    for name in NAMES:
        model = _model(name)
        for rows in (slice(0, 9), slice(3, 7)):
            _loss(model, True, rows)
        model.save(folder / f"{name}.keras")
        stored[name] = losses_of(model)
    (folder / "losses.json").write_text(json.dumps(stored, indent=1))
