from dataclasses import replace

import numpy as np
import pytest

from tests.datasets.test_order import SORTED
from tfrs_logq.datasets import concat, histories, split


@pytest.mark.parametrize("name", SORTED)
def test_train_and_validation_give_the_histories_before_the_test(name):
    log = replace(SORTED[name](), ratings=np.arange(320.0))
    train, validation, _ = split(log, by="last", unit="row", validation=True)
    known = concat(train, validation)
    assert histories(known).tolist() == histories(log)[:, :-1].tolist()
    assert known.pairs.tolist() == log.pairs[known.ratings.astype(int)].tolist()


def test_files_join_only_when_they_are_numbered_alike(read):
    first, later = read("user,item\nann,x\nbob,y\n"), "user,item\nann,a\nal,x\n"
    both = concat(first, read(later, like=first))
    assert (both.user_ids.tolist(), both.item_ids.tolist()) == (["ann", "bob", "al"], list("xya"))
    assert histories(both).tolist() == [[0, 2], [1, 3], [0, 3]]
    with pytest.raises(ValueError, match=r"number their users or items differently.*like="):
        concat(first, read(later))


def test_what_is_unknown_about_one_parts_times_is_not_forgotten(read):
    first = read("user,item\nann,x\n")
    with pytest.raises(ValueError, match="Only some of the parts have timestamps"):
        concat(first, read("user,item,time\nann,x,1\n"))
    with pytest.raises(ValueError, match="'paid_at' was not read"):
        histories(concat(first, read("user,item,paid_at\nann,x,1\n")), 1)
    with pytest.raises(TypeError, match=r"`parts\[0\]` must be an Interactions, got list"):
        concat([first, first])
