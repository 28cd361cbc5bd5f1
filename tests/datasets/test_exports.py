"""Logs as shops and trackers export them."""

import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import histories, load, sequences

INVOICES = pd.DataFrame(
    {
        "StockCode": ["A", "B", "A", "", "C", "B", "C"],
        "Quantity": [6, 2, -6, 1, 1, 3, 1],
        "InvoiceDate": ["2010-12-01 08:26:00"] * 3 + ["never"] + ["2010-12-02 09:00:00"] * 3,
        "CustomerID": [17850, 17850, 17850, 12, None, 12, 12],
    }
)
EVENTS = pd.DataFrame(
    {"user": [*"aabb"], "item": [*"wxyz"], "event_type": ["like", "dislike", "buy", "view"]}
)
WRITERS = {
    "log.csv": lambda rows: rows.to_csv(index=False),
    "log.jsonl": lambda rows: rows.to_json(orient="records", lines=True),
    "log.parquet": lambda rows: rows.to_parquet(),
}


@pytest.fixture(params=WRITERS)
def read_rows(request, read, read_parquet):
    return lambda rows, **options: read(WRITERS[request.param](rows), request.param, **options)


def test_returns_and_rows_with_no_id_are_skipped_and_counted(read_rows):
    with pytest.warns(UserWarning, match="1 with no user, 1 with no item, 1 with a negative"):
        log = read_rows(INVOICES, item_column="StockCode", time_column="InvoiceDate")
    assert (log.user_ids.tolist(), log.item_ids[log.pairs[:, 1]].tolist()) == (
        ["12", "17850"],
        [*"ABBC"],
    )
    assert list(log.skipped.values()) == [1, 1, 1]
    assert log.read_with == {"item_column": "StockCode", "time_column": "InvoiceDate"}


def test_one_error_names_every_missing_column_option(read_rows):
    with pytest.raises(
        ValueError, match=r"--user-column.*--item-column.*'InvoiceDate'.*--time-col"
    ):
        read_rows(INVOICES.rename(columns={"CustomerID": "Buyer"}))


def test_more_than_half_is_skipped_only_if_keep_asks_for_it(read_rows):
    rows = pd.DataFrame({"user": ["a", None, None, None], "item": [*"wxyz"]})
    with pytest.raises(ValueError, match="more than half of the 4 rows"):
        read_rows(rows)
    assert read_rows(rows, keep={"user": ["*"]}).item_ids.tolist() == ["w"]


def test_several_kinds_of_event_need_keep(read_rows):
    for keep in None, {"user": ["a"]}:
        with pytest.raises(ValueError, match=r"several values.*'dislike'.*--keep"):
            read_rows(EVENTS, keep=keep)
    log = read_rows(EVENTS, keep={"event_type": ["buy"]})
    assert (log.item_ids.tolist(), list(log.skipped.values())) == (["y"], [3])
    assert read_rows(EVENTS, keep={}).num_items == 4
    assert read_rows(EVENTS.assign(event_type="buy")).num_items == 4


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        ({"event_type": ["purchase"]}, r"leaves no row.*holds \['like'"),
        ({"kind": ["buy"]}, "keep .* is 'kind'; expected one of"),
        ({"event_type": "buy"}, "must be a list of values"),
    ],
)
def test_a_wrong_keep(keep, message):
    with pytest.raises((ValueError, TypeError), match=message):
        load(EVENTS, keep=keep)


def test_times_in_utc_with_and_without_fractions(read):
    log = read("user,item,time\na,x,1970-01-01 00:01:00 UTC\na,y,1970-01-01 00:01:00.5 UTC\n")
    assert log.timestamps.tolist() == [60, 60.5]


@pytest.mark.parametrize("order", [[5, 4, 3, 2, 1, 0], [4, 3, 1, 0, 5, 2]], ids=["all", "by user"])
def test_in_a_file_with_the_newest_row_first_equal_times_run_backwards_too(order):
    rows = pd.DataFrame({"user": [*"aabaab"], "item": range(6), "time": [1, 1, 2, 3, 3, 4]})
    log = load(rows.iloc[order])
    assert histories(log).tolist() == [[0, 1, 3, 4], [2, 5, 6, 6]]


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        ({"order_number": [2, 1]}, "order_number"),
        (
            {"event_date": [20260301] * 2, "event_timestamp": np.r_[2, 1] + 10**15},
            "event_timestamp",
        ),
    ],
)
def test_the_error_names_the_column_that_holds_the_order(read_rows, columns, named):
    with pytest.raises(ValueError, match=f"time_column='{named}'"):
        sequences(read_rows(pd.DataFrame({"user": "a", "item": [*"xy"], **columns})), 2)


@pytest.mark.parametrize("quantity", ["-1,200.00", "-0,5", "(3)", "\u22121", "10-"])
def test_a_return_is_told_by_its_sign(quantity):
    rows = pd.DataFrame({"user": "a", "item": [*"xyz"], "qty": ["-0", quantity, ""]})
    with pytest.warns(UserWarning, match="1 with a negative quantity"):
        assert load(rows).item_ids.tolist() == ["x", "z"]
