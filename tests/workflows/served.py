"""An ONNX export for each kind of input.

`save` writes their folders, and in `answers.json` some requests with what each was answered.
"""

import json

import numpy as np

from tests.frameworks import keras
from tests.models.export.towers import (
    HISTORIES,
    LENGTH,
    PAD,
    SKUS,
    TARGETS,
    USERS,
    WIDTH,
    fitted,
    ids_input,
    pooled,
    table,
)
from tfrs_logq import models, serving

ROWS = np.arange(4, dtype="int32")
# As pandas writes a column of numbers that has a gap.
FLOAT_IDS = [f"{1060 + number}.0" for number in range(PAD)]
LISTS = [["sku3"], ["sku1", "zz", "sku7"], SKUS[:6], []]


def user():
    recommender = fitted(table(USERS), table(SKUS), ROWS).recommender(range(PAD), popularity=0.5)
    return recommender, {"seen": [[0, 4], [1, 3]]}, [260, "-7", 2**40, 5]


def user_column():
    tower = keras.Sequential([ids_input(1), table(USERS), keras.layers.Flatten()])
    recommender = fitted(tower, table(SKUS), ROWS[:, None]).recommender([9, 3, 4, 7])
    return recommender, {"seen": [[0, 4]]}, [260, [31], 5]


def sequence():
    items = table(SKUS, features=np.random.default_rng(0).normal(size=(PAD, 3)), normalize=True)
    model = fitted(models.SequenceEncoder(items, 5), items, HISTORIES, temperature=0.5)
    return model.recommender(range(PAD)), {}, LISTS


def plain_numbers():
    items = keras.layers.Embedding(PAD + 1, WIDTH, mask_zero=True)
    model = fitted(pooled(items), items, (HISTORIES + 1) % (PAD + 1), TARGETS + 1)
    return model.recommender(range(PAD + 1)), {}, [[1], [4, 99, 12], [0]]


def float_ids():
    items, users = table(FLOAT_IDS), table(["17850.0", "13047.0", "7.0", "8.0"])
    x = [ids_input(), ids_input(LENGTH)]
    tower = keras.Model(x, keras.layers.Add()([users(x[0]), pooled(items)(x[1])]))
    recommender = fitted(tower, items, [ROWS, HISTORIES]).recommender(range(PAD))
    return recommender, {}, [["17850.0", ["1060.0"]], ["7.0", FLOAT_IDS[3:]], ["9.0", ["1061.0"]]]


def tags():
    """A list of ids that are no items."""
    tower, x = pooled(table(["red", "big", "old"])), np.int32([[0, 1], [2, 3], [1, 3], [0, 2]])
    recommender = fitted(tower, table(SKUS), x).recommender(range(PAD))
    return recommender, {}, [["red"], ["old", "new", "big"], ["new"]]


def features():
    """A history that is padded in front, ids and numbers for each position, and plain numbers."""
    items, random = table(SKUS), np.random.default_rng(0)
    x = {
        "history": ids_input(LENGTH, name="history"),
        "day": ids_input(LENGTH, name="day"),
        "dwell": keras.Input([LENGTH], name="dwell"),
        "profile": keras.Input([3], name="profile"),
    }
    steps = keras.layers.Add()([items(x["history"]), table(["mon", "tue"])(x["day"])])
    parts = [keras.layers.Dot(1)([steps, x["dwell"]]), keras.layers.Dense(WIDTH)(x["profile"])]
    before = HISTORIES[:, ::-1].copy()
    rows = {
        "history": before,
        "day": np.where(before == PAD, 2, before % 2).astype("int32"),
        "dwell": np.where(before == PAD, -1, random.random(before.shape)).astype("f"),
        "profile": random.random((4, 3), "f"),
    }
    model = fitted(keras.Model(x, keras.layers.Add()(parts)), items, rows)
    requests = [
        {
            "history": ids,
            "day": ["tue", "mon"][: len(ids)] + ["tue"] * (len(ids) - 2),
            "dwell": [0.5 + place for place in range(len(ids))],
            "profile": [0.25, -1, 2],
        }
        for ids in LISTS
    ]
    return model.recommender(range(PAD)), {}, requests


KINDS = (user, user_column, sequence, plain_numbers, float_ids, tags, features)


def answered(folder, requests):
    shop = serving.load(folder)
    first, second, *_ = shop.recommend(requests[0], exclude_seen=False).ids
    options = [{"exclude": [first]}, {"exclude_seen": False, "popularity": -1}]
    calls = [("recommend", x, given) for x in requests for given in options]
    calls += [("recommend", requests[0], {"exclude": [], "only": [second]}), ("similar", first, {})]
    return [
        {"call": name, "x": x, "options": given, "answer": getattr(shop, name)(x, 4, **given)}
        for name, x, given in calls
    ]


def save(folder):
    keras.utils.set_random_seed(0)
    answers = {}
    for kind in KINDS:
        recommender, options, requests = kind()
        recommender.export(folder / kind.__name__, format="onnx", **options)
        answers[kind.__name__] = answered(folder / kind.__name__, requests)
    (folder / "answers.json").write_text(json.dumps(answers))
