"""Tables that cannot be meant, and sound ones that must stay quiet."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

from tfrs_logq._inputs.warnings import sampler_mode
from tfrs_logq.frequency import ItemFrequency, StreamingFrequency
from tfrs_logq.sampling import MixedNegatives

pytestmark = pytest.mark.filterwarnings("error:.*Frequency")

IDS = np.arange(64)
UNKNOWN, FLAT = "does not know most of the ids.*same lookup", "same count.*every training row"


def skewed():
    return ItemFrequency.from_counts(IDS, IDS)


def flat(size=64):
    return ItemFrequency.from_counts(range(size), [1] * size)


@contextlib.contextmanager
def warns_once(pattern):
    with pytest.warns(UserWarning, match=pattern) as caught:
        yield
    assert sum("Frequency" in str(warning.message) for warning in caught) == 1


def test_mostly_unknown_ids_warn_once():
    table = skewed()
    for sound in (IDS, IDS + 32, [100, 101, 102], [0] * 64):
        table(sound)
    table(IDS + 100, training=False)
    table._estimate("ids", tf.constant(IDS + 60), None, tf.constant(IDS < 4))
    with warns_once(UNKNOWN):
        table(IDS + 48), table(IDS + 100)


def test_a_streaming_table_warns_only_if_it_is_frozen():
    table = StreamingFrequency(4096)
    table(IDS, training=True)
    table.trainable = False
    table(IDS, training=True)
    with warns_once(UNKNOWN):
        table(IDS + 100, training=True)


def test_equal_counts_warn_only_behind_in_batch_negatives():
    for sound in (skewed(), flat(5), ItemFrequency(), StreamingFrequency(8)):
        sound.warn_if_flat()
    table = flat()
    table(IDS), MixedNegatives(table, 2, mode="uniform")(IDS)
    MixedNegatives(skewed(), 200, catalogue=range(1000))(IDS)
    with warns_once(FLAT):
        table.warn_if_flat(), table.warn_if_flat()


def test_adapting_to_the_catalogue_later_warns_too():
    table = skewed()
    table.warn_if_flat()
    with warns_once(FLAT):
        table.adapt(IDS)


@pytest.mark.parametrize(("table", "shift", "pattern"), [(flat, 0, FLAT), (skewed, 100, UNKNOWN)])
def test_a_mixed_sampler_warns_under_fit(table, shift, pattern):
    class Model(tf.keras.Model):
        def call(self, ids):
            return self.dense(self.sampler(ids)[1][: tf.shape(ids)[0], None])

    model = Model()
    model.sampler, model.dense = MixedNegatives(table(), 4), tf.keras.layers.Dense(1)
    model.compile("sgd", "mse")
    with warns_once(pattern):
        model.fit(IDS + shift, np.ones(64), batch_size=16, verbose=0)


@pytest.mark.parametrize("graph", [False, True])
def test_a_samplers_mode_can_be_told_from_its_outputs(graph):
    sampler, modes = MixedNegatives(skewed(), mode="all"), []

    class Reader(tf.keras.layers.Layer):
        def call(self, first, second):
            modes.extend([sampler_mode(first), sampler_mode(None, second), sampler_mode(first + 0)])
            return first

    def run(batch):
        ids, q = sampler(batch)
        Reader()(ids, second=q)
        assert sampler_mode(batch) is None

    (tf.function(run, autograph=False) if graph else run)(tf.constant(IDS))
    assert modes[-3:] == ["all", "all", None]
