import numpy as np
import pytest

from tfrs_logq.metrics import MeanLoss

pytestmark = pytest.mark.both_keras


@pytest.mark.parametrize("values", [[2.0, 2.0], [1.0, 3.0]])
@pytest.mark.parametrize("weights", [[1, -1], [2, -1], -1.0])
def test_a_negative_weight_gives_nan_until_the_reset(values, weights):
    metric = MeanLoss()
    metric.update_state(np.array(values), weights)
    assert np.isnan(metric.result())
    metric.reset_state()
    metric.update_state(np.array([1.0, 5.0, 9.0]), sample_weight=[3, 1, 0])
    assert metric.result() == 2
