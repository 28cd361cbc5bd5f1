"""Each source in `model.fit`: every step's losses equal the reference's on what was drawn."""

import numpy as np
import pytest

from tests import frameworks, reference
from tests.frameworks import keras, tf, thinned
from tests.problems import BILATERAL, make_loss
from tfrs_logq import frequency, layers, sampling

pytestmark = pytest.mark.both_keras

USERS, ITEMS = np.arange(10) % 3, np.array([0, 1, 2, 0, 3, 0, 1, 4, 0, 1])
P = np.bincount(ITEMS) / len(ITEMS)
M, QUEUE_SIZE = 3, 6
SOURCES = ("mixed", "uniform", "all", "queue", "streaming")
# Keras cuts ids to 32 bits on the other back ends, and JAX compiles a step for each batch size.
FIRST_ID = 2**60 if tf else 0
SIZES = [5, 5] if frameworks.NAME == "jax" else [4, 4, 2]


def as_ids(items, strings):
    return np.asarray(items).astype(str) if strings else np.asarray(items) + FIRST_ID


def as_items(ids):
    return tf.strings.to_number(ids, tf.int64) if tf and ids.dtype == tf.string else ids - FIRST_ID


class Model(keras.Model):
    """Trains on the sum of `losses` over all sources at once, which saves tracing."""

    def __init__(self, strings, losses):
        super().__init__()
        self.towers = [keras.layers.Embedding(5, 2) for _ in range(2)]
        for seed, tower in enumerate(self.towers):
            tower.build([None])
            tower.set_weights([np.random.default_rng(seed).normal(size=(5, 2))])
        self.exact = frequency.ItemFrequency()
        self.exact.adapt(as_ids(ITEMS, strings))
        self.streaming = frequency.StreamingFrequency(256, half_life=1e30)
        self.mixed = sampling.MixedNegatives(self.exact, M, seed=0)
        self.uniform = sampling.MixedNegatives(self.exact, M, seed=0, mode="uniform")
        self.all = sampling.MixedNegatives(self.exact, mode="all")
        self.queue = sampling.CandidateQueue(QUEUE_SIZE, 2)
        self.pairs = losses

    def embed(self, ids):
        return self.towers[1](as_items(ids))

    def candidates(self, source, ids, training):
        if source == "queue":
            return self.queue(self.embed(ids), ids, self.exact(ids), training=training)
        if source == "streaming":
            return self.embed(ids), ids, self.streaming(ids, training=training)
        ids, q = getattr(self, source)(ids)
        return self.embed(ids), ids, q

    def call(self, batch, training=False):
        queries, total = self.towers[0](batch["user"]), 0
        record = {"users": batch["user"], "queries": queries}
        for source, loss in self.pairs.items():
            embeddings, ids, q = self.candidates(source, batch["item"], training)
            value = loss(queries, embeddings, q, ids, batch["user"])
            record[source] = (embeddings, as_items(ids), q, value)
            total += value
        return total, record


def train(strings, losses, eagerly=False):
    """Each step's record, over two epochs of grouped batches of 4, 4 and 2 rows."""
    model, records = Model(strings, losses), []

    def train_step(batch):
        with tf.GradientTape() as tape:
            total, record = model(batch, training=True)
        weights = model.trainable_weights
        model.optimizer.apply_gradients(zip(tape.gradient(total, weights), weights, strict=True))
        frameworks.on_host(records.append, record)
        return {"loss": total}

    model.train_step = tf.autograph.experimental.do_not_convert(train_step)
    model.built = True
    model.compile(keras.optimizers.SGD(0.05), run_eagerly=eagerly, jit_compile=False)
    rows = tf.data.Dataset.from_tensor_slices({"user": USERS, "item": as_ids(ITEMS, strings)})
    model.fit(rows.apply(sampling.group_by_query("user", 4, 2, seed=0)), epochs=2, verbose=0)
    return records


def train_without_tensorflow(losses):
    """The same with Keras's own training step, on batches in the log's order."""
    records = []

    class Recorded(Model):
        def call(self, batch, training=False):
            total, record = super().call(batch, training)
            if training:
                frameworks.on_host(records.append, record)
            self.add_loss(total)
            return total

    model = Recorded(False, losses)
    model.compile(keras.optimizers.SGD(0.05))
    rows = {"user": USERS, "item": as_ids(ITEMS, False)}
    model.fit(rows, batch_size=SIZES[0], epochs=2, shuffle=False, verbose=0)
    return records


def check(records, source, name):
    assert [len(record["users"]) for record in records] == SIZES * 2
    seen, held = [], np.zeros((0, 2))
    for record in records:
        embeddings, items, given_q, value = record[source]
        if frameworks.NAME == "jax":
            # The queue's empty slots.
            embeddings, items = embeddings[given_q < np.inf], items[given_q < np.inf]
        size = len(record["users"])
        if source == "queue":
            assert items[size:].tolist() == seen[:QUEUE_SIZE]
            np.testing.assert_array_equal(embeddings[size:], held[:QUEUE_SIZE])
        else:
            assert len(items) - size == {"all": 5, "streaming": 0}.get(source, M)
        seen, held = [*items[:size], *seen], np.concatenate([embeddings[:size], held])
        q = {
            "mixed": ((size - 1) * P + M / 5) / (size - 1 + M),
            "queue": P,
            "streaming": np.bincount(seen) / len(seen),
        }.get(source, np.full(5, 1 / 5))
        rows = reference.row_losses(
            name,
            record["queries"],
            embeddings,
            q=q[items],
            ids=items,
            remove_hits=True,
            query_ids=record["users"],
            in_batch=source not in ("uniform", "all"),
            **BILATERAL,
        )
        assert value == pytest.approx(rows.sum(), rel=1e-5, abs=1e-5), (source, name)


def ours(name, source):
    in_batch = source not in ("uniform", "all")
    layer = layers.RetrievalLoss(
        make_loss(name), remove_accidental_hits=True, in_batch_negatives=in_batch
    )
    return lambda queries, embeddings, q, ids, users: layer(
        queries, embeddings, None, q, ids, query_ids=users
    )


@pytest.mark.slow
@pytest.mark.keras2
@pytest.mark.parametrize(("turn", "strings"), [(0, True), (1, False), (2, True), (3, False)])
def test_with_our_losses(turn, strings):
    """Over the four turns, each source meets each loss, and both kinds of id."""
    names = {source: reference.LOSSES[(i + turn) % 4] for i, source in enumerate(SOURCES)}
    losses = {source: ours(name, source) for source, name in names.items()}
    # Tracing is slow, and the first two turns trace every source and loss.
    records = train(strings, losses, eagerly=turn >= 2)
    for source, name in names.items():
        check(records, source, name)


@pytest.mark.backends("jax", "torch")
@pytest.mark.parametrize("turn", thinned(range(4), 4))
def test_on_the_other_back_ends(turn):
    names = {source: reference.LOSSES[(i + turn) % 4] for i, source in enumerate(SOURCES)}
    records = train_without_tensorflow(
        {source: ours(name, source) for source, name in names.items()}
    )
    for source, name in names.items():
        check(records, source, name)


@pytest.mark.backends("tensorflow")
@pytest.mark.keras3
def test_under_keras_3():
    sources = ("mixed", "queue", "streaming")
    records = train(True, {source: ours("refined", source) for source in sources})
    for source in sources:
        check(records, source, "refined")


@pytest.mark.slow
@pytest.mark.keras2
@pytest.mark.parametrize("strings", [False, True])
def test_with_the_stock_task(strings):
    import tensorflow_recommenders as tfrs

    task = tfrs.tasks.Retrieval(remove_accidental_hits=True)

    # The stock task cannot be traced without AutoGraph.
    @tf.function
    def loss(queries, embeddings, q, ids, users):
        return task(queries, embeddings, candidate_sampling_probability=q, candidate_ids=ids)

    sources = ("mixed", "queue", "streaming")
    records = train(strings, dict.fromkeys(sources, loss))
    for source in sources:
        check(records, source, "logq")
