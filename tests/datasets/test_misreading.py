from functools import partial

import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import histories, load, sequences, split

pytestmark = [pytest.mark.filterwarnings("error::UserWarning")]


def table(items):
    return pd.DataFrame({"user": np.arange(len(items)) // 3, "item": items})


def one_warning(message, function, *arguments, **options):
    with pytest.warns(UserWarning, match=message) as caught:
        log = function(*arguments, **options)
    assert len(caught) == 1
    return log


@pytest.mark.parametrize("name", ["NA", "null", "None", "\\N"])
def test_among_few_users_a_placeholder_stays_with_a_warning(read, name):
    content = f"user,item\nann,x\nann,y\n{name},x\n{name},y\n"
    assert read(content).num_users == 2
    log = one_warning("The user .* has 3 row.*drop those", read, content + f"{name},z\n")
    assert sorted(log.user_ids) == sorted(["ann", name])


@pytest.mark.parametrize("name", ["null", "NULL", "NA", "undefined", "\\N"])
@pytest.mark.parametrize("header", ["user,item", "item,user"])
def test_the_rows_of_a_busiest_placeholder_are_skipped(read, header, name):
    real = "".join(f"{row % 9},{row % 4}\n" for row in range(18))
    content = f"{header}\n{name},1\n{real}{name},2\n"
    assert len(read(content).pairs) == 20  # It is no busier than a real id.
    message = f"skipped: 3 with no {header[:4]}"
    log, clean = one_warning(message, read, f"{content}{name},only\n"), read(f"{header}\n{real}")
    for field in "pairs", "user_ids", "item_ids":
        assert getattr(log, field).tolist() == getattr(clean, field).tolist()


def test_a_column_of_times_read_as_items(read):
    content = "".join(f"s{row // 4},{1700000000 + row},{row % 5}\n" for row in range(60))
    message = r"Nearly every row has an item of its own \(60 of 60\).*'1700000000'.*item_column"
    one_warning(message, read, content, header=False)
    assert read(content, header=["user", "time", "item"]).num_items == 5


@pytest.mark.parametrize(
    ("name", "late", "early"),
    [
        ("Order Date", "2024-02-01", "2024-01-01"),
        ("purchased_at", 2, 1),
        ("EVENT_TIMESTAMP", 2, 1),
        ("Datum", "2024-02-01T10:00", "2024-01-01T10:00"),
        ("unixReviewTime", 1700000001, 1700000000),
    ],
)
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "frame"])
def test_what_depends_on_order_refuses_unread_dates(read, read_parquet, form, name, late, early):
    frame = pd.DataFrame({"user": "ann", "item": ["y", "x"], name: [late, early]})
    reader = {
        "csv": partial(read, frame.to_csv()),
        "jsonl": partial(read, frame.to_json(orient="records", lines=True), "log.jsonl"),
        "parquet": partial(read_parquet, frame),
        "frame": partial(load, frame),
    }[form]
    log = reader()
    assert histories(log).tolist() == [[1, 0]]
    part = split(log, test_fraction=0.5)[0]
    for call in [
        partial(split, log, by="last"),
        partial(split, log, by="time"),
        partial(sequences, log, 2),
        partial(histories, log, per="row"),
        partial(histories, part, 1),
    ]:
        with pytest.raises(ValueError, match=f'{name!r} was not read.*time_column=""'):
            call()
    assert split(reader(time_column=name), by="last")[1].pairs.tolist() == [[0, 1]]
    assert split(reader(time_column=""), by="last")[1].pairs.tolist() == [[0, 0]]


@pytest.mark.parametrize("value", ["31/01/2024", "31.01.2024", '"Jan 31, 2024"', "1700000000000"])
def test_dates_in_a_column_with_no_name_are_noticed(read, value):
    with pytest.raises(ValueError, match="'2' was not read"):
        histories(read(f"ann,x,\nann,y,{value}\n", header=False), 1)


@pytest.mark.parametrize("others", ["updated,CANDIDATE", "time,release_date", "watch_time,order"])
def test_other_columns_are_not_taken_for_unread_dates(read, others):
    assert histories(read(f"user,item,{others}\nann,x,1,1700000000\n"), 1).tolist() == [[0]]


def test_lists_read_as_items():
    cells = table([f"N{row % 7} N{row % 11} N3" for row in range(70)])
    one_warning("item of its own.*'N0 N0 N3'.*lists=True", load, cells)
    assert load(cells, lists=True).num_items == 11


@pytest.mark.parametrize(
    "cells", [["N1 N7 N3", "N2 N7"], ["1|2", "3|4", "5"], ["[a, b]", "[a, c, b]"]]
)
def test_lists_that_recur_are_refused_unless_the_column_is_named(cells):
    with pytest.raises(ValueError, match=r"Most items look like lists.*--lists.*item_column"):
        load(table(cells * 30))
    log = one_warning("look like lists", load, table(cells * 30), item_column="item")
    assert log.num_items == len(cells)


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
