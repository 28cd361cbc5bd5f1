"""Resuming, and files that do not fit the model."""

import h5py
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.workflows import models, toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, losses, sampling
from tfrs_logq.layers import RetrievalLoss

pytestmark = pytest.mark.both_keras

INPUTS = {"user": toy.USERS, "item": toy.ITEMS}
IDS = toy.BIG_IDS[toy.ITEMS]


def write(model, folder, kind):
    if kind == "checkpoint":
        tf.train.Checkpoint(model=model).write(str(folder / "model"))
    else:
        model.save_weights(str(folder / "model.weights.h5"))


def read(model, folder, kind):
    if kind == "checkpoint":
        tf.train.Checkpoint(model=model).read(str(folder / "model")).expect_partial()
    else:
        model.load_weights(str(folder / "model.weights.h5"))


class Stateful(keras.Model):
    def __init__(self):
        super().__init__()
        self.users, self.items = models.towers()
        counts = frequency.StreamingFrequency(num_buckets=32, half_life=8)
        self.sampler = sampling.MixedNegatives(counts, 3, catalogue=np.arange(5))
        self.queue = sampling.CandidateQueue(10, 3, warmup_steps=1)
        self.head = RetrievalLoss(losses.RefinedSoftmax())

    def call(self, batch, training=None):
        ids, q = self.sampler(batch["item"])
        candidates, ids, q = self.queue(self.items(ids), ids, q)
        queries = self.users(batch["user"])
        self.add_loss(self.head(queries, candidates, None, q, ids))
        return queries


@pytest.mark.slow
def test_resumed_training_ends_where_unbroken_training_does(tmp_path):
    data = toy.batches(INPUTS)

    def start():
        model = Stateful()
        model.compile(keras.optimizers.Adam(0.1))
        model.fit(data, verbose=0)
        return model

    unbroken = start()
    for kind in ("checkpoint", "weights"):
        write(unbroken, tmp_path, kind)
    unbroken.fit(data, verbose=0)

    # With another seed and other state, all of which the file has to replace.
    resumed = start()
    for kind in ("checkpoint", "weights"):
        resumed.fit(data.take(2), verbose=0)
        assert not np.allclose(toy.tables(resumed), toy.tables(unbroken))
        read(resumed, tmp_path, kind)
        resumed.fit(data, verbose=0)
        assert_array_equal(toy.tables(resumed), toy.tables(unbroken), kind)


@pytest.mark.parametrize("kind", ["checkpoint", "weights"])
def test_a_file_that_lacked_the_table_raises(tmp_path, kind):
    before, after = models.scoring(), models.scoring()
    before.compile(loss=losses.LogQSoftmax(frequency=toy.item_frequency()))
    after.compile(loss=losses.LogQSoftmax(frequency=frequency.ItemFrequency()))
    write(before, tmp_path, kind)
    read(after, tmp_path, kind)
    with pytest.raises(tf.errors.InvalidArgumentError, match="attribute of the model"):
        after.evaluate(INPUTS, IDS, verbose=0)


@keras.utils.register_keras_serializable(package="tests")
class Owner(keras.Model):
    """Owns the table that its compiled loss uses."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.users, self.items = models.towers()
        self.frequency = frequency.ItemFrequency()

    def call(self, batch):
        return toy.scores(self.users(batch["user"]), self.items(batch["item"]))


@pytest.mark.parametrize("kind", ["checkpoint", "weights", "keras"])
def test_a_table_that_the_model_owns_comes_back_without_the_loss(tmp_path, kind):
    before, after = Owner(), Owner()
    before.frequency.adapt(np.repeat(toy.BIG_IDS, toy.COUNTS))
    before.compile(loss=losses.LogQSoftmax(frequency=before.frequency))
    before.evaluate(INPUTS, IDS, verbose=0)
    if kind == "keras":
        before.save(str(tmp_path / "model.keras"))
        after = keras.models.load_model(str(tmp_path / "model.keras"))
        assert_allclose(after.evaluate(INPUTS, IDS, verbose=0), toy.row_losses("logq").sum(), 1e-5)
    else:
        after(INPUTS)
        write(before, tmp_path, kind)
        read(after, tmp_path, kind)
    assert_allclose(after.frequency(toy.BIG_IDS), toy.Q, rtol=1e-6)


LAYERS = {
    "exact": lambda: frequency.ItemFrequency.from_counts([1, 2], [1, 3]),
    "streaming": lambda: frequency.StreamingFrequency(num_buckets=8),
    "sampler": lambda: sampling.MixedNegatives(LAYERS["exact"](), 20, seed=0),
    "queue": lambda: sampling.CandidateQueue(4, 1),
}


def use(layer, training):
    ids = tf.constant([1, 2, 2])
    is_queue = isinstance(layer, sampling.CandidateQueue)
    return layer(*((tf.ones([3, 1]), ids, 0.5) if is_queue else (ids,)), training=training)


def holder(layer):
    model = models.scoring()
    model.held = layer
    return model


@pytest.mark.parametrize("name", LAYERS)
def test_weights_of_a_newer_format_are_refused_and_change_nothing(tmp_path, name):
    write(holder(LAYERS[name]()), tmp_path, "weights")
    with h5py.File(tmp_path / "model.weights.h5", "r+") as file:
        paths = []
        file.visit(paths.append)
        for path in paths:
            if isinstance(file[path], h5py.Dataset):
                file[path][...] = 2

    layer, twin = LAYERS[name](), LAYERS[name]()
    use(layer, True), use(twin, True)
    with pytest.raises(ValueError, match="has format 2, but this release reads up to 1"):
        read(holder(layer), tmp_path, "weights")
    tf.nest.map_structure(assert_array_equal, use(layer, False), use(twin, False))


@pytest.mark.parametrize("name", LAYERS)
def test_a_checkpoint_of_a_newer_format_is_refused_on_use(tmp_path, name):
    newer, layer = LAYERS[name](), LAYERS[name]()
    newer._format_version.assign(2)
    write(newer, tmp_path, "checkpoint")
    read(layer, tmp_path, "checkpoint")
    for call in (use, tf.function(use, autograph=False)):
        with pytest.raises(ValueError, match="has format 2, but this release reads up to 1"):
            call(layer, True)


def test_weights_of_another_size_are_refused(tmp_path):
    write(holder(sampling.CandidateQueue(4, 1)), tmp_path, "weights")
    with pytest.raises(ValueError, match=r"`embeddings` of shape \(8, 1\).*has \(4, 1\)"):
        read(holder(sampling.CandidateQueue(8, 1)), tmp_path, "weights")
