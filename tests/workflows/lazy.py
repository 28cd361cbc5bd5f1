"""A `TwoTower` on two `IdEmbedding`s, with the state of its `LazyAdam`.

`save` writes its files, and beside them its vectors and the optimizer's variables in their order.
"""

import numpy as np

from tests.frameworks import NAME, keras, tf
from tfrs_logq import layers, models
from tfrs_logq.optimizers import LazyAdam

# No row reads the last user or the last item.
USERS, ITEMS = np.int32([[0, 1, 2, 0, 3, 3, 1, 2], [0, 1, 2, 3, 4, 0, 2, 2]])
OPTIMIZERS = {
    "plain": lambda: LazyAdam(0.03),
    "decayed": lambda: LazyAdam(0.03, beta_1=0, weight_decay=3.0),
    "scaled": lambda: keras.mixed_precision.LossScaleOptimizer(LazyAdam(0.03)),
}


def untrained():
    users = layers.IdEmbedding(["ann", "bo", "cy", "di", "ed"], 4, name="users")
    features = np.arange(12).reshape(6, 2) / 12
    items = layers.IdEmbedding(10 * np.arange(6), 3, features=features, name="items")
    x = keras.Input((), dtype="int32")
    return models.TwoTower(keras.Model(x, keras.layers.Dense(3)(users(x))), items, temperature=0.5)


def epoch(model):
    model.fit(USERS, ITEMS, batch_size=4, shuffle=False, verbose=0)


def vectors(model):
    return np.r_[model.embed_queries(np.arange(5, dtype="int32")), model.embed_items(range(6))]


def state(model):
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return [np.array(variable.numpy()) for variable in optimizer.variables]


def save(folder):
    keras.utils.set_random_seed(0)
    for name, optimizer in OPTIMIZERS.items():
        model = untrained()
        model.compile(optimizer())
        epoch(model)
        model.save(folder / f"{name}.keras")
        model.save_weights(folder / f"{name}.weights.h5")
        if NAME == "tensorflow":
            tf.train.Checkpoint(model=model).write(str(folder / f"{name}.checkpoint"))
        np.savez(folder / f"{name}.npz", *state(model), vectors=vectors(model))
