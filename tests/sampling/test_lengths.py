"""Batches by length hold every row once, in few shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrs_logq.sampling import batch_by_length

PAD = -1


def windows(sizes, length=30):
    """Each real entry is a number of its own, and its target is the next one."""
    numbers = np.arange(len(sizes) * length).reshape(-1, length)
    is_real = np.arange(length) < np.c_[sizes]
    return np.where(is_real, numbers, PAD), np.where(is_real, numbers + 1, PAD)


def epoch(batches):
    found = [batches[number] for number in range(len(batches))]
    batches.on_epoch_end()
    return found


@given(st.lists(st.integers(0, 30), min_size=1, max_size=60), st.integers(1, 200))
def test_every_target_comes_once_beside_its_input_and_its_exclusions(sizes, positions):
    x, y = windows(sizes)
    given = {"item_ids": y, "exclude_ids": x[:, :1].repeat(40, 1)}
    batches = epoch(batch_by_length(x, given, PAD, positions=positions, seed=0))
    targets = np.concatenate([part["item_ids"].ravel() for _, part in batches])
    assert sorted(targets[targets != PAD]) == y[y != PAD].tolist()
    for inputs, part in batches:
        is_real = part["item_ids"] != PAD
        assert (part["item_ids"][is_real] == inputs[is_real] + 1).all()
        assert (part["exclude_ids"] == inputs[:, :1].repeat(40, 1)).all()
        assert inputs.size <= positions or len(inputs) == 1
    lengths = [inputs.shape[1] for inputs, _ in batches]
    assert len({inputs.shape for inputs, _ in batches}) == len(set(lengths))
    assert len(set(lengths[:2])) == min(len(set(lengths)), 2)
    assert (y == windows(sizes)[1]).all()


def test_short_windows_get_few_shapes_and_full_ones_get_one():
    sizes = np.minimum(np.random.default_rng(0).geometric(1 / 6, 5000), 30)
    shapes = [x.shape for x, _ in epoch(batch_by_length(*windows(sizes), PAD))]
    assert len(set(shapes)) <= 4 and sizes.sum() > 0.6 * np.prod(shapes, 1).sum()
    full = epoch(batch_by_length(*windows([30] * 900 + [3] * 100), PAD))
    assert {x.shape for x, _ in full} == {(50, 30)}


def test_one_target_for_each_row_and_a_new_order_in_each_epoch():
    x, _ = windows([1] * 7 + [30] * 2)
    first, twin = (batch_by_length(x, np.arange(9), PAD, positions=4, seed=1) for _ in range(2))
    one, two, same = (np.concatenate([y for _, y in epoch(b)]) for b in (first, first, twin))
    assert sorted(one) == sorted(two) == [PAD, *range(9)]
    assert one.tolist() == same.tolist() != two.tolist()
    assert all((inputs[:, 0] != PAD).all() for inputs, _ in epoch(first))


@pytest.mark.parametrize(
    "y", [np.zeros(3), np.zeros((2, 4)), {"exclude_ids": [0, 1]}, {"item_ids": [0, 1], "x": [0]}]
)
def test_targets_that_do_not_fit(y):
    with pytest.raises(ValueError, match=r"`y` must hold item ids of shape \(2, 30\) or \(2,\)"):
        batch_by_length(windows([1, 2])[0], y, PAD)
