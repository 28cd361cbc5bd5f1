"""Calls that run but cannot be meant get one warning, and sound ones none."""

import warnings

import numpy as np
import pytest
import tensorflow as tf

from tests.workflows import models, toy
from tfrs_logq import losses, sampling
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import RetrievalLoss, SampledSoftmax

ZEROS = tf.zeros([4, 3])


def our_warnings(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [
        str(w.message)
        for w in caught
        if w.category is UserWarning and "shuffle" not in str(w.message)
    ]


class Masked(models.AddLoss):
    def call(self, batch, training=None):
        queries, mask = self.users(batch["user"]), batch["item"][:, None] != batch["item"]
        self.add_loss(self.heads[0](queries, self.items(batch["item"]), score_mask=mask))
        return queries


def test_a_mask_that_hides_every_positive_is_seen_under_fit():
    model = Masked(RetrievalLoss())
    model.compile("sgd")
    (message,) = our_warnings(lambda: model.fit(toy.batches(toy.features()), epochs=2, verbose=0))
    assert "exclude_ids" in message


def test_a_mask_that_hides_some_positives_is_sound():
    mask = np.arange(16).reshape(4, 4) > 0
    assert our_warnings(lambda: RetrievalLoss()(ZEROS, ZEROS, score_mask=mask)) == []


@pytest.mark.parametrize("mode", ["mixed", "uniform", "all"])
@pytest.mark.parametrize("in_batch", [True, False])
@pytest.mark.parametrize("traced", [False, True])
def test_a_sampler_that_contradicts_the_layer(mode, in_batch, traced):
    sampler = sampling.MixedNegatives(
        toy.item_frequency(np.arange(5)), None if mode == "all" else 2, mode=mode
    )
    layer, items = RetrievalLoss(in_batch_negatives=in_batch), models.towers()[1]

    def step():
        ids, q = sampler(tf.range(4))
        return layer(ZEROS, items(ids), candidate_sampling_probability=q)

    step = tf.function(step, autograph=False) if traced else step
    messages = our_warnings(lambda: (step(), step()))
    assert len(messages) == (in_batch != (mode == "mixed"))
    assert all("in_batch_negatives" in message for message in messages)


@pytest.mark.parametrize(
    "call",
    [
        lambda table: RetrievalLoss(frequency=table)(ZEROS, ZEROS, candidate_ids=[1, 2, 3, 4]),
        lambda table: SampledSoftmax(models.towers()[1], table)(ZEROS, [1, 2, 3, 4]),
        lambda table: losses.LogQSoftmax(frequency=table)([1, 2, 3], ZEROS[:3]),
        lambda table: losses.LogQSoftmax(frequency=table)([1, 2, 3, 4], tf.zeros([4, 2, 3])),
    ],
)
def test_every_entry_point_notices_a_table_of_equal_counts(call):
    (message,) = our_warnings(lambda: call(ItemFrequency.from_counts(range(50), [1] * 50)))
    assert "same count for every item" in message


def test_flattened_candidates_for_queries_that_are_sequences():
    (message,) = our_warnings(lambda: RetrievalLoss()(tf.zeros([2, 5, 3]), tf.zeros([10, 3])))
    assert "SampledSoftmax" in message
    assert our_warnings(lambda: RetrievalLoss()(tf.zeros([2, 5, 3]), tf.zeros([2, 3]))) == []
