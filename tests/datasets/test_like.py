from dataclasses import replace

import numpy as np
import pytest

TRAIN = "user\titem\n1\t10\n2\t30\n3\t20\n"
TEST = "user\titem\tstars\n3\t30\t5\n0\t5\t5\n3\t7\t1\n1\t25\t5\n"


def test_known_ids_keep_their_numbers_and_new_ones_follow(read):
    train = read(TRAIN)
    test = read(TEST, like=train)
    assert test.pairs.tolist() == [[2, 2], [3, 3], [2, 4], [0, 5]]
    assert test.user_ids.tolist() == ["1", "2", "3", "0"]
    assert test.item_ids.tolist() == ["10", "20", "30", "5", "7", "25"]
    again = read(TRAIN, like=test)
    assert (again.pairs.tolist(), again.num_items) == (train.pairs.tolist(), 6)


def test_filters_leave_the_known_numbers_and_titles_alone(read):
    train = replace(read(TRAIN), item_ids=np.array([10, 20, 30]), titles=np.array(list("abc")))
    test = read(TEST, like=train, min_rating=4)
    assert test.pairs.tolist() == [[2, 2], [3, 3], [0, 4]]
    assert (test.titles.tolist(), test.genres) == (["a", "b", "c", "", ""], None)


def test_what_cannot_give_numbers_is_refused(read):
    with pytest.raises(TypeError, match=r"`like` must be an Interactions .* got str"):
        read(TEST, like="train.tsv")
    with pytest.raises(ValueError, match="has the id 'a' twice"):
        read(TEST, like=replace(read(TRAIN), item_ids=np.array(["a", "a", "b"])))
