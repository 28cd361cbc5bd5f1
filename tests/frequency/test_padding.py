"""Padded slots, as other layers pass them to the tables and the sampler."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.frameworks import QUICKEST, compiled, constant, on_tensorflow, thinned, to_numpy
from tests.frequency.state import snapshot, unchanged
from tfrs_logq._frameworks import xp
from tfrs_logq._frequency.base import TrainingMode
from tfrs_logq.frequency import ItemFrequency, StreamingFrequency
from tfrs_logq.layers import RetrievalLoss
from tfrs_logq.sampling import MixedNegatives

IDS = np.array([1, 2, 99, 2, 1, 3])
VALID = np.array([True, True, False, True, False, True])
MODES = [QUICKEST, on_tensorflow("xla")]


@pytest.mark.parametrize("mode", MODES)
def test_a_streaming_table_counts_no_padding(mode):
    padded, cut = (StreamingFrequency(64, half_life=4) for _ in range(2))
    learn = compiled(
        lambda *given: padded._estimate("ids", TrainingMode(True, True), *given), mode, padded
    )
    learn_cut = compiled(lambda ids: cut(ids, training=True), QUICKEST, cut)
    ids, valid = IDS, VALID
    for mask in (valid & False, valid, ~valid, valid & False):
        q = to_numpy(learn(constant(ids), constant(mask)))
        assert np.isfinite(q).all()
        assert_allclose(q[mask], learn_cut(ids[mask]), 1e-6)
        for name, value in snapshot(cut).items():
            assert_allclose(snapshot(padded)[name], value, 1e-12, err_msg=name)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("streaming", thinned([True, False], 2))
def test_a_sampler_draws_as_without_padding(mode, streaming):
    def sampler():
        table = StreamingFrequency(64) if streaming else ItemFrequency.from_counts([1, 2], [1, 3])
        return MixedNegatives(table, 5, seed=0, catalogue=[1, 2, 3, 4] if streaming else None)

    padded, cut = sampler(), sampler()

    def draw_padded(ids, valid):
        ids, uniform = padded._draw("ids", True, None, ids)
        valid = xp.pad(valid, 11, False)
        return ids, padded._probabilities("ids", TrainingMode(True, True), uniform, ids, valid)

    draw = compiled(draw_padded, mode, padded)
    draw_cut = compiled(lambda ids: cut(ids, training=True), QUICKEST, cut)
    for valid in (VALID & False, VALID):
        ids, q = map(to_numpy, draw(constant(IDS), constant(valid)))
        expected_ids, expected_q = draw_cut(IDS[valid])
        kept = np.append(valid, [True] * 5)
        assert np.isfinite(q).all()
        assert_array_equal(ids[kept], expected_ids)
        assert_allclose(q[kept], expected_q, 1e-6)


@pytest.mark.backends("tensorflow", "jax")
def test_a_failed_check_of_the_caller_holds_back_the_counts():
    table = StreamingFrequency(8)

    layer = RetrievalLoss(frequency=table)

    def learn(mask):
        zeros = constant(np.zeros([6, 2], "float32"))
        return layer(zeros, zeros, candidate_ids=IDS, candidate_mask=mask, training=True)

    with unchanged(table):
        assert np.isnan(compiled(learn, "xla", table)(constant(2 * VALID)))
