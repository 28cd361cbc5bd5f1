"""Floats stand for ids only where they are whole and exact."""

import numpy as np
import pytest
import tensorflow as tf

from tests.frequency.state import refused, unchanged
from tfrs_logq._inputs.ids import as_ids
from tfrs_logq.frequency import StreamingFrequency

LIMITS = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(("dtype", "limit"), LIMITS.items())
def test_the_range_of_each_float_type(dtype, limit, graph):
    def read(*values):
        convert = tf.function(as_ids, autograph=False) if graph else as_ids
        return convert("ids", tf.cast(tf.constant(values, tf.float64), dtype))

    ids = read(0, limit - 1, 1 - limit)
    assert ids.dtype == tf.int64 and ids.numpy().tolist() == [0, limit - 1, 1 - limit]
    for bad in (limit + 1, -limit - 1, 0.5, np.nan, np.inf):
        with refused(f"(?s)`ids` must hold integers or strings, got {dtype}.*below {limit}"):
            read(1, 2, bad)


def test_a_fraction_under_xla_gives_nan_and_is_not_counted():
    table = StreamingFrequency(8)
    learn = tf.function(lambda ids: table(ids, training=True), jit_compile=True, autograph=False)
    assert learn(tf.constant([1.0, 2.0])).numpy().tolist() == [0.5, 0.5]
    with unchanged(table):
        assert np.isnan(learn(tf.constant([1.0, 2.5]))).all()
