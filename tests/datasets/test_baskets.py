"""A user's rows with one time."""

import numpy as np
import pandas as pd

from tfrs_logq import datasets

ROWS = pd.DataFrame({"user": [*"bbaaaab"], "item": [*"xyzxxyx"], "time": [5, 5, 9, 1, 1, 1, 7]})


def contents(log):
    baskets = datasets.baskets(log)
    return [log.item_ids[part].tolist() for part in np.split(baskets.items, baskets.starts[1:-1])]


def test_baskets_go_by_user_and_time_and_list_an_item_once():
    log = datasets.load(ROWS)
    baskets = datasets.baskets(log)
    assert list(map(sorted, contents(log))) == [["x", "y"], ["z"], ["x", "y"], ["x"]]
    assert (baskets.users.tolist(), baskets.times.tolist()) == ([0, 0, 1, 1], [1, 9, 5, 7])
    later = baskets.where(baskets.times > 5)
    assert (log.item_ids[later.items].tolist(), later.sizes.tolist()) == (["z", "x"], [1, 1])


def test_with_no_times_each_row_is_a_basket():
    assert contents(datasets.load(ROWS, time_column="")) == [[item] for item in "zxxyxyx"]


def test_the_order_within_a_basket_ignores_the_rows_and_favours_no_item():
    random = np.random.default_rng(0)
    items = np.argsort(random.random((3000, 30)))[:, :10]
    rows = pd.DataFrame({"user": np.repeat(range(3000), 10), "item": items.ravel(), "time": 0})
    ordered = contents(datasets.load(rows))
    assert ordered == contents(datasets.load(rows.sample(frac=1, random_state=1)))
    firsts = pd.Series([basket[0] for basket in ordered]).value_counts()
    assert len(firsts) == 30 and 60 < firsts.min() < firsts.max() < 140
