import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evaluation import reference
from tests.evaluation.problems import problems, tilings
from tfrs_logq.evaluation import evaluate_by_popularity


def test_hand_calculation():
    # The buckets are rows (1, 3), (4, 0) and (5, 2). Query 0 sees 2, 5 and query 1 sees 5, 0.
    counts = np.array([5, 0, 9, 1, 1, 7])
    relevant = [[0, 2], [0, 2], [0, 0], [1, 0], [1, 4]]
    result = evaluate_by_popularity(
        np.ones((2, 1)), counts[:, None], relevant, counts, exclude=[[1, 2]], k=2, num_buckets=3
    )
    expected = {
        "recall": [np.nan, 1 / 3, 1],
        "exposure": [0, 1 / 4, 3 / 4],
        "num_items": [2, 2, 2],
        "num_relevant": [0, 3, 1],
    }
    np.testing.assert_equal(result, expected)


def test_eligible():
    # Without row 3, the query sees rows 2 and 1.
    counts = np.arange(4)
    result = evaluate_by_popularity(
        [[1]], counts[:, None], [[0, 1], [0, 3]], counts, k=2, num_buckets=2, eligible=[0, 1, 2]
    )
    assert result["recall"].tolist() == [1, 0] and result["exposure"].tolist() == [0.5, 0.5]


@pytest.mark.filterwarnings("ignore:.*also in `exclude`")
@settings(max_examples=80)
@given(problems(), tilings, st.integers(1, 12), st.integers(1, 5))
def test_matches_reference(problem, tiling, k, num_buckets):
    queries, candidates, relevant, exclude = problem
    num_buckets = min(num_buckets, len(candidates))
    counts = [row * 7 % 4 for row in range(len(candidates))]
    with tiling:
        result = evaluate_by_popularity(
            queries, candidates, relevant, counts, exclude, k, num_buckets
        )

    sizes = result["num_items"]
    assert (len(sizes), sizes.sum()) == (num_buckets, len(counts)) and np.ptp(sizes) <= 1
    buckets = np.split(sorted(range(len(counts)), key=counts.__getitem__), np.cumsum(sizes)[:-1])
    lists = list(reference.top_lists(*problem, k))
    all_slots = sum(len(served) for _, _, served in lists)
    for index, bucket in enumerate(map(set, buckets)):
        num_relevant = sum(len(wanted & bucket) for wanted, _, _ in lists)
        hits = sum(len(wanted & bucket & set(ranked)) for wanted, ranked, _ in lists)
        slots = sum(len(bucket & set(served)) for _, _, served in lists)
        np.testing.assert_allclose(
            [result[name][index] for name in ("num_relevant", "recall", "exposure")],
            [
                num_relevant,
                hits / num_relevant if num_relevant else np.nan,
                slots / (all_slots or 1),
            ],
        )


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("popularity", [1, 2], "got shape (2,)"),
        ("popularity", [1, -2, 3], "got -2"),
        ("popularity", [1, np.nan, 3], "got nan"),
        ("k", (20,), "got (20,)"),
        ("num_buckets", 0, "got 0"),
        ("num_buckets", 4, "candidates, 3, got 4"),
    ],
)
def test_bad_input(name, value, message):
    arguments = {"popularity": [1, 2, 3], "num_buckets": 2, name: value}
    with pytest.raises(ValueError, match=f"`{name}`.*{re.escape(message)}"):
        evaluate_by_popularity([[1]], np.ones((3, 1)), [[0, 0]], **arguments)
