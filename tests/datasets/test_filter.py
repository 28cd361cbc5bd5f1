import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import load

RATED = "user,item,rating,plays,time\nann,x,2,30,1\nbob,y,4,0,2\ncy,z,4.5,7,3\n"


def named_pairs(log):
    return [log.user_ids[user] + log.item_ids[item] for user, item in log.pairs]


def test_a_threshold_keeps_ratings_at_or_above_it(read):
    log = read(RATED, min_rating=4)
    assert (named_pairs(log), log.num_users, log.num_items) == (["boby", "cyz"], 2, 2)
    assert (log.ratings.tolist(), log.timestamps.tolist()) == ([4, 4.5], [2, 3])
    assert named_pairs(read(RATED, rating_column="plays", min_rating=1)) == ["annx", "cyz"]


@pytest.mark.parametrize("row", ["dee,w,1,0,", "dee,w,1,0,never", ",w,1,0,4", "dee,,1,0,4"])
def test_a_row_that_the_threshold_drops_may_lack_anything_else(read, row):
    log = read(RATED.replace("ann", f"{row}\nann"), min_rating=4)
    assert (named_pairs(log), log.timestamps.tolist()) == (["boby", "cyz"], [2, 3])


def test_a_row_of_a_rare_user_may_lack_a_time(read):
    log = read("user,item,time\nbob,x,\nann,x,1\nann,y,2\n", min_user_rows=2)
    assert log.timestamps.tolist() == [1, 2]


def test_ratings_are_read_only_when_asked_for(read):
    assert read(RATED.replace("4.5", "n/a")).ratings is None
    assert read(RATED, rating_column="plays").ratings.tolist() == [30, 0, 7]


@pytest.mark.parametrize(
    ("stored", "ratings"),
    [
        (np.float32([4.1, 2]), [4.1, 2]),
        ([True, False], [1, 0]),
        (["4,5", " -1"], [4.5, -1]),
        ([".5", "1E3"], [0.5, 1000]),
    ],
)
def test_spellings_of_ratings(stored, ratings):
    frame = pd.DataFrame({"user": [1, 2], "item": [1, 2], "Book-Rating": stored})
    assert load(frame, min_rating=-1).ratings.tolist() == ratings


def test_minimum_rows_hold_for_users_and_items_at_once_after_the_threshold():
    # Losing "ew" to the threshold takes w, then d, then z, then c below two rows.
    pairs = ["ax", "ay", "bx", "by", "cy", "cz", "dz", "dw", "ew", "ex"]
    frame = pd.DataFrame(map(list, pairs), columns=["user", "item"])
    frame["rating"] = [pair != "ew" for pair in pairs]
    assert named_pairs(load(frame, min_user_rows=2, min_item_rows=2)) == pairs
    log = load(frame, min_rating=1, min_user_rows=2, min_item_rows=2)
    assert (named_pairs(log), log.num_users, log.num_items) == (pairs[:4], 2, 2)
    assert named_pairs(load(frame, min_item_rows=3)) == ["ax", "ay", "bx", "by", "cy", "ex"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (RATED, {"min_rating": 5}, "leaves no row: the highest rating is 4.5"),
        (RATED.replace("7,3", "7,"), {"min_rating": 4}, "row 4 has the time ''"),
        (RATED, {"min_user_rows": 2}, "min_user_rows=2 .* leave no row"),
        (RATED.replace("4.5", ""), {"min_rating": 1}, "row 4 has the rating ''"),
        (RATED.replace("4.5", '"1,234"'), {"min_rating": 1}, "row 4 has the rating '1,234'"),
        ("user,item\na,b\n", {"min_rating": 1}, "no rating column .*--rating-column"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)
