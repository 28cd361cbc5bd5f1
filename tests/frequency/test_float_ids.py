"""Floats stand for ids only where they are whole and exact."""

import numpy as np
import pytest

from tests.frameworks import compiled, constant, on_tensorflow, to_list
from tests.frequency.state import refused, unchanged
from tfrs_logq._frameworks import xp
from tfrs_logq._inputs.ids import as_ids
from tfrs_logq.frequency import StreamingFrequency

LIMITS = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


@pytest.mark.usefixtures("wide")
@pytest.mark.parametrize("mode", ["eager", on_tensorflow("graph")])
@pytest.mark.parametrize(("dtype", "limit"), LIMITS.items())
def test_the_range_of_each_float_type(dtype, limit, mode):
    def read(*values):
        convert = compiled(lambda ids: as_ids("ids", ids), mode)
        return convert(xp.cast(constant(np.array(values, np.float64)), dtype))

    ids = read(0, limit - 1, 1 - limit)
    assert xp.dtype(ids) == "int64" and to_list(ids) == [0, limit - 1, 1 - limit]
    for bad in (limit + 1, -limit - 1, 0.5, np.nan, np.inf):
        with refused(f"(?s)`ids` must hold integers or strings, got {dtype}.*below {limit}"):
            read(1, 2, bad)


@pytest.mark.backends("tensorflow", "jax")
def test_a_fraction_under_xla_gives_nan_and_is_not_counted():
    table = StreamingFrequency(8)
    learn = compiled(lambda ids: table(ids, training=True), "xla", table)
    assert to_list(learn(constant([1.0, 2.0]))) == [0.5, 0.5]
    with unchanged(table):
        assert np.isnan(learn(constant([1.0, 2.5]))).all()
