import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import load

pytestmark = [pytest.mark.filterwarnings("error::UserWarning")]


def table(items):
    return pd.DataFrame({"user": np.arange(len(items)) // 3, "item": items})


def one_warning(message, function, *arguments, **options):
    with pytest.warns(UserWarning, match=message) as caught:
        log = function(*arguments, **options)
    assert len(caught) == 1
    return log


@pytest.mark.parametrize("name", ["NA", "null", "None", "\\N"])
def test_anonymous_rows_stay_one_user_with_a_warning(read, name):
    content = f"user,item\nann,x\nann,y\n{name},x\n{name},y\n"
    assert read(content).num_users == 2
    log = one_warning("The user .* has 3 row.*drop those", read, content + f"{name},z\n")
    assert sorted(log.user_ids) == sorted(["ann", name])


def test_a_column_of_times_read_as_items(read):
    content = "".join(f"s{row // 4},{1700000000 + row},{row % 5}\n" for row in range(60))
    message = r"Nearly every row has an item of its own \(60 of 60\).*'1700000000'.*item_column"
    one_warning(message, read, content, header=False)
    assert read(content, header=["user", "time", "item"]).num_items == 5


@pytest.mark.parametrize("name", ["Order Date", "order_date", "OrderDate", "EVENT_TIMESTAMP"])
def test_dates_that_are_not_read(read, tmp_path, name):
    content = f"user,item,{name}\nann,x,2024-02-01\nann,y,2024-01-01\n"
    assert one_warning(f"{name!r} is not read.*time_column", read, content).timestamps is None
    assert read(content, time_column=name).timestamps.argmin() == 1
    assert read(content, time_column="").timestamps is None
    (tmp_path / "log.jsonl").write_text(f'{{"user": 1, "item": 2, "{name}": "2024-02-01"}}')
    one_warning("is not read", load, tmp_path / "log.jsonl")


@pytest.mark.parametrize("others", ["updated,CANDIDATE", "time,release_date", "watch_time,Dated"])
def test_other_columns_are_not_taken_for_unread_dates(read, others):
    assert read(f"user,item,{others}\nann,x,1,2\n").num_items == 1


def test_lists_read_as_items():
    cells = table([f"N{row % 7} N{row % 11} N3" for row in range(70)])
    one_warning("item of its own.*'N0 N0 N3'.*lists=True", load, cells)
    assert load(cells, lists=True).num_items == 11


@pytest.mark.parametrize(
    "cells", [["N1 N7 N3", "N2 N7"], ["1|2", "3|4", "5"], ["[a, b]", "[a, c, b]"]]
)
def test_lists_that_recur(cells):
    one_warning("Most items look like lists.*--lists", load, table(cells * 30))


def test_all_that_was_seen_is_one_warning_at_the_callers_line():
    cells = table(["1 2", "1 2 3"] * 2).assign(user=["NA", "NA", "NA", "ann"])
    with pytest.warns(UserWarning, match="The user 'NA'.* look like lists") as caught:
        load(cells)
    assert [warning.filename for warning in caught] == [__file__]


ORDINARY = {
    "long tail": np.random.default_rng(0).zipf(1.05, 3000).astype(str),
    "four rows in five are an item's only one": [*range(800), *range(10)] + [0] * 190,
    "tiny": range(12),
    "titles": ["Toy Story 2 (1999)", "2001: A Space Odyssey", "Up", "9 1/2 Weeks"] * 20,
    "two parts": [f"{row % 9}|{row % 4}" for row in range(100)],
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_log_gets_no_warning(name):
    assert len(load(table(list(ORDINARY[name]))).pairs) == len(ORDINARY[name])


def test_items_that_the_training_file_has_are_not_a_rows_own():
    train, test = load(table([*range(60)] * 2)), table(range(60))
    assert load(test, like=train).num_items == 60
    one_warning("item of its own", load, test)
