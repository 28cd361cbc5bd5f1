"""What PyTorch's accelerators demand, tried on the CPU: few waits, and on Apple's no float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.frameworks import constant, embedding, keras, to_numpy
from tfrs_logq import layers, models
from tfrs_logq._frameworks import xp
from tfrs_logq.frequency import ItemFrequency

pytestmark = pytest.mark.backends("torch")

TABLE, IDS = np.sin(np.arange(256.0).reshape(64, 4) ** 2), np.arange(64)


@pytest.mark.parametrize("options", [{}, {"negatives": "mixed", "num_uniform": 8, "seed": 0}])
def test_a_device_without_float64_trains_and_recommends_alike(options, monkeypatch):
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class NoFloat64(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if getattr(result, "dtype", None) == torch.float64 and "lift" not in str(function):
                raise TypeError(f"{function} made float64.")
            return result

    def scores():
        model = models.TwoTower(embedding(TABLE), embedding(TABLE), **options)
        model.compile(keras.optimizers.SGD(0.1))
        model.fit(IDS, IDS // 2, sample_weight=IDS.astype("float32"), shuffle=False, verbose=0)
        return to_numpy(model.recommender(range(64), k=3, popularity=0.5)([0])[0])

    expected = scores()
    monkeypatch.setattr(xp, "has_float64", xp.has_float64.__wrapped__)
    with NoFloat64():
        assert_allclose(scores(), expected, 1e-4)


def test_checks_share_their_waits_and_still_raise(monkeypatch):
    table = ItemFrequency.from_counts(IDS[:30], IDS[:30] + 1)
    layer = layers.SampledSoftmax(embedding(TABLE), table, temperature=keras.Variable(0.5))
    queries, waits, known = constant(np.float32(TABLE)), [], xp.known
    monkeypatch.setattr(xp, "is_pending", xp.is_array)
    monkeypatch.setattr(xp, "known", lambda x: waits.append(xp.is_array(x)) or known(x))
    monkeypatch.setattr("tfrs_logq._frameworks.torch.launch._may_be_huge", lambda _: True)
    with xp.beside(queries):
        layer(queries, IDS // 3, training=True)
    # The temperature, the ids' range, and the table's three checks together.
    assert sum(waits) == 3
    with pytest.raises(ValueError, match="got ids from -1 to 62"):
        layer(queries, IDS - 1, training=True)
    with pytest.raises(ValueError, match="does not know most"):
        layer(queries, IDS, training=True)
