from dataclasses import replace

import numpy as np
import pytest

from tfrs_logq.datasets import Interactions, histories, sequences

PAIRS = np.array([[0, 0, 0, 0, 0, 0, 1, 2, 2], [4, 1, 1, 3, 0, 2, 3, 2, 4]]).T
LOG = Interactions(PAIRS, np.arange(3), np.arange(5), np.zeros(9, int))
TIMES = {
    "none": lambda ticks: None,
    "seconds": lambda ticks: ticks - 3,
    "narrow": lambda ticks: (ticks * 30 - 100).astype(np.int8),
    "nanoseconds": lambda ticks: (ticks - 4) * (2 * 10**18 + 12345),
    "fractions": lambda ticks: ticks / 8,
}


def test_worked_sequences():
    inputs, targets, users = sequences(LOG, 3)
    assert inputs.tolist() == [[4, 1, 5], [1, 3, 0], [2, 5, 5]]
    assert targets.tolist() == [[1, 1, 5], [3, 0, 2], [4, 5, 5]]
    assert users.tolist() == [0, 0, 2]


def test_worked_histories():
    assert histories(LOG, 2).tolist() == [[0, 2], [3, 5], [2, 4]]
    before = [[5, 5], [4, 5], [4, 1], [1, 1], [1, 3], [3, 0], [5, 5], [5, 5], [2, 5]]
    assert histories(LOG, 2, per="row").tolist() == before


@pytest.mark.parametrize("kind", TIMES)
@pytest.mark.parametrize("length", [1, 4, 50, 3000, None])
def test_against_a_loop_over_the_rows(kind, length):
    random = np.random.default_rng(0)
    users = random.permutation(np.repeat(np.arange(9), [0, 1, 2, 5, 0, 9, 4, 30, 0]))
    items, times = random.integers(300, size=51), TIMES[kind](random.integers(8, size=51))
    log = Interactions(np.stack([users, items], 1), np.arange(9), np.arange(300), times)
    seen, before = [[] for _ in range(9)], {}
    for row in sorted(range(51), key=lambda row: 0 if times is None else times[row]):
        before[row] = list(seen[users[row]])
        seen[users[row]].append(items[row])

    def padded(lines):
        width = length or max(map(len, lines))
        return [(line[-width:] + [-1] * width)[:width] for line in lines]

    assert histories(log, length, padding_id=-1).tolist() == padded(seen)
    per_row = histories(log, length, per="row", padding_id=-1)
    assert per_row.tolist() == padded([before[row] for row in range(51)])
    if length:
        cuts = [(u, end) for u in range(9) for end in range(len(seen[u]), 1, -length)[::-1]]
        inputs, targets, owners = sequences(log, length, padding_id=-1)
        assert inputs.tolist() == padded([seen[user][: end - 1] for user, end in cuts])
        assert targets.tolist() == padded([seen[user][1:end] for user, end in cuts])
        assert owners.tolist() == [user for user, _ in cuts]


def test_an_empty_log_has_only_padding():
    empty = replace(LOG, pairs=PAIRS[:0], timestamps=None)
    assert histories(empty).tolist() == [[5]] * 3
    assert histories(empty, 2, per="row").shape == (0, 2)


@pytest.mark.parametrize("function", [sequences, histories])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"length": 0}, "`length` must be an integer of at least 1, got 0"),
        ({"length": 2.5}, "`length` must be"),
        ({"length": 5 * 10**8}, "`length` is 500,000,000, and the limit is 100,000"),
        ({"train": replace(LOG, timestamps=np.full(9, np.nan))}, "timestamps hold a NaN"),
        ({"padding_id": 0}, r"no item's number \(0 to 4\), got 0.* pad with 5"),
        ({"padding_id": 4}, "no item's number"),
        ({"padding_id": 2**63}, "must be an int64"),
        ({"padding_id": ""}, "`padding_id` must be an integer"),
        ({"train": PAIRS}, "`train` must be an Interactions, got ndarray"),
        ({"train": replace(LOG, pairs=PAIRS[:4])}, "4 pairs and 9 timestamps"),
        ({"train": replace(LOG, pairs=PAIRS.T)}, r"\[N, 2\], got \[2, 9\]"),
        ({"train": replace(LOG, item_ids=np.arange(4))}, "item number 4; expected 0 to 3"),
        ({"train": replace(LOG, pairs=PAIRS - 1)}, "user number -1"),
    ],
)
def test_bad_arguments(function, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(**{"train": LOG, "length": 3} | arguments)


def test_other_refusals():
    with pytest.raises(ValueError, match=r"`per` must be .* got 'item'"):
        histories(LOG, per="item")
    with pytest.raises(ValueError, match="no user with two rows"):
        sequences(replace(LOG, pairs=PAIRS[5:8], timestamps=None), 3)


@pytest.mark.parametrize("per", ["user", "row"])
def test_all_of_a_million_rows_is_refused_with_the_size(per):
    log = Interactions(np.zeros((10**6, 2), int), np.arange(10**6), np.arange(1))
    with pytest.raises(
        ValueError, match=r"1,000,000 x .* 7,450\.6 GiB.* limit is 16 GiB.* give a `length`"
    ):
        histories(log, per=per)
