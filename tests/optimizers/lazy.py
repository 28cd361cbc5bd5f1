"""A small two-tower problem, and lazy Adam on it in float64 NumPy."""

import numpy as np

from tests.frameworks import keras, to_numpy
from tfrs_logq.layers import IdEmbedding

NUM_ROWS, WIDTH, BATCH = 100, 3, 8
_random = np.random.default_rng(0)
START = _random.normal(size=(2, NUM_ROWS, WIDTH))
# Four batches. Rows repeat within each, and the last two leave out rows that the first two read.
# They lie on both sides of the middle, where two devices would split the table.
USERS, ITEMS = _random.integers(0, 6, (2, 4 * BATCH)) + np.repeat([46, 49], 2 * BATCH)


def table(start, **options):
    layer = IdEmbedding(*start.shape, **options)
    layer.set_weights([start])
    return layer


def values(layer):
    return to_numpy(layer.get_weights()[0])


class Adam:
    """With `lazy`, the rule for a table. It decays a copy of every row in every step."""

    def __init__(self, start, rate=0.1, decay=0.0, lazy=True, skipped=0):
        self.weight, self.m, self.v = start.copy(), np.zeros_like(start), np.zeros_like(start)
        self.decayed = start.copy()
        self.rate, self.decay, self.lazy, self.steps = rate, decay, lazy, skipped

    def step(self, gradient):
        rate = self.rate(self.steps) if callable(self.rate) else self.rate
        self.steps += 1
        is_lazy = np.asarray(self.lazy)[..., None]
        squares = np.where(is_lazy, np.mean(gradient**2, -1, keepdims=True), gradient**2)
        self.m, self.v = 0.9 * self.m + 0.1 * gradient, 0.999 * self.v + 0.001 * squares
        direction = np.where(is_lazy, gradient, self.m / (1 - 0.9**self.steps))
        size = rate * np.sqrt(1 - 0.999**self.steps) / (np.sqrt(self.v) + 1e-7)
        self.decayed = self.decayed * (1 - rate * self.decay) - size * direction
        moves = gradient.any(-1, keepdims=True) | ~is_lazy
        self.weight = np.where(moves, self.decayed, self.weight)


def loss_and_gradient(tables, users, items):
    """The summed in-batch softmax without accidental hits. `tables` is [1 or 2, N, D]."""
    queries, candidates = tables[0][users], tables[-1][items]
    own = np.eye(len(items))
    weights = np.exp(queries @ candidates.T) * np.maximum(own, items[:, None] != items)
    shares = weights / weights.sum(1, keepdims=True)
    gradient = np.zeros_like(tables)
    np.add.at(gradient[0], users, (shares - own) @ candidates)
    np.add.at(gradient[-1], items, (shares - own).T @ queries)
    return -np.log(np.diag(shares)).sum(), gradient


def trained(start=START, change=lambda gradient, tables: gradient, epochs=1, **options):
    """The tables after training, and the last epoch's mean loss."""
    adam = Adam(start, **options)
    for _ in range(epochs):
        total = 0
        for users, items in zip(USERS.reshape(-1, BATCH), ITEMS.reshape(-1, BATCH), strict=True):
            loss, gradient = loss_and_gradient(adam.weight, users, items)
            adam.step(change(gradient, adam.weight))
            total += loss
    return adam.weight, total / len(USERS)


def fit(model, **options):
    history = model.fit(USERS, ITEMS, batch_size=BATCH, shuffle=False, verbose=0, **options)
    return history.history["loss"][-1]


def assert_close(layers, expected):
    np.testing.assert_allclose([values(layer) for layer in layers], expected, atol=2e-5)


def halving():
    """A Keras schedule, and the same in Python."""
    return keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5), lambda step: 0.1 * 0.5**step
