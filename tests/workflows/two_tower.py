"""A `TwoTower` on sequences, with a shared layer and an optimizer; its recommender; a `TopK`.

`save` writes their files, and beside them the values that they gave.
"""

import json

import numpy as np

from tests.frameworks import keras, to_numpy
from tfrs_logq import frequency, layers, models

INPUTS = np.array([[1, 2, 0], [0, 0, 3], [4, 1, 5], [6, 2, 0]])
TARGETS = np.array([[2, 3, 0], [0, 0, 1], [1, 5, 2], [2, 4, 0]])
QUERIES = np.float32([[1, 0], [0, 1]])


def untrained(name):
    """ "shared" has counts and mixed negatives. "plain" has a dict as `x`, and no counts."""
    shared = keras.layers.Embedding(7, 3, mask_zero=True, name="shared")
    history = keras.Input((3,), dtype="int32", name="history")
    output = keras.layers.Dense(3, name="query")(shared(history))
    if name == "plain":
        items = keras.Sequential([keras.layers.Embedding(7, 3, mask_zero=True)])
        return models.TwoTower(keras.Model({"history": history}, output), items, None)
    items = keras.Sequential([shared, keras.layers.Dense(3, name="item")])
    counts = frequency.ItemFrequency.from_counts(range(1, 7), [2, 3, 1, 1, 1, 0])
    # With one item to draw from, no value depends on a random generator.
    negatives = {"negatives": "mixed", "num_uniform": 2, "catalogue": [6], "seed": 1}
    return models.TwoTower(
        keras.Model(history, output), items, counts, temperature=0.5, **negatives
    )


def inputs(name):
    return {"history": INPUTS} if name == "plain" else INPUTS


def step(model, name):
    model.fit(inputs(name), TARGETS, shuffle=False, verbose=0)


def vectors(model, name):
    return [*model.embed_queries(inputs(name)).tolist(), *model.embed_items(range(1, 7)).tolist()]


def answers(search, x, exclude_ids):
    return [to_numpy(part).tolist() for part in search(x, exclude_ids=exclude_ids)]


def save(folder):
    keras.utils.set_random_seed(0)
    values = {}
    for name in ("plain", "shared"):
        model = untrained(name)
        model.compile(keras.optimizers.Adam(0.1))
        step(model, name)
        step(model, name)
        model.save(folder / f"{name}.keras")
        model.save_weights(folder / f"{name}.weights.h5")
        values[name] = {"vectors": vectors(model, name)}
        if name == "shared":
            recommender = model.recommender(range(7), k=4, popularity=-0.5)
            recommender.save(folder / "recommender.keras")
            values["recommender"] = answers(recommender, INPUTS, INPUTS)
        step(model, name)
        values[name]["after_a_step"] = vectors(model, name)
    # The second and the last candidate have one vector.
    candidates = [[1, 0], [0.5, 0.5], [0, 1], [-1, 0], [0.5, 0.5]]
    search = layers.TopK(candidates, [10, 20, 30, 40, 50], 3, bias=[0, 0.75, 0, 0, 0], name="top")
    queries = keras.Input((2,))
    keras.Model(queries, search(queries)).save(folder / "top_k.keras")
    values["top_k"] = answers(search, QUERIES, [[10], [30]])
    (folder / "values.json").write_text(json.dumps(values))
