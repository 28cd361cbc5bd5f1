"""Logs with one line per user, or with a list of items in each row."""

import json
import lzma

import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import histories, load

pytestmark = [pytest.mark.filterwarnings("error::UserWarning")]

LINES = "10 31 5 31\n7\n2 8\n"
LISTS = {"user": [10, 7, 2], "items": [[31, 5, 31], [], [8]], "times": [[60, 0, 120], [], [180]]}
TIMES = [60, 0, 120, 180]


def assert_is_the_log(log, times=None):
    assert log.pairs.tolist() == [[1, 2], [1, 0], [1, 2], [0, 1]]
    assert (log.user_ids.tolist(), log.item_ids.tolist()) == (["2", "10"], ["5", "8", "31"])
    assert times == (None if log.timestamps is None else log.timestamps.tolist())


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (LINES, {}),
        ("user items\n" + LINES, {}),
        (LINES, {"header": False}),
        ("\ufeff 10\t31  5 31 \r\n\r\n7 \r\n\ufeff2\t8", {}),
        ('"10" "31" 5\n10 31\n2 8\n', {}),
        ('10, 31,"5",31\n7,,,\n,,,\n2,8,,\n', {"separator": ","}),
        (LINES.replace(" ", "::"), {"separator": "::"}),
        (LINES.replace(" ", " \t"), {"separator": r"\s+"}),
        (LINES.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_a_line_per_user(read, content, options):
    assert_is_the_log(read(content, "train.txt", line_per_user=True, **options))


def test_packed_lines_keep_their_order(read):
    log = read(lzma.compress(LINES.encode()), "train.txt.xz", line_per_user=True)
    assert histories(log).tolist() == [[1, 3, 3], [2, 0, 2]]


@pytest.mark.parametrize("content", ["# made today\n" + LINES, LINES + "Total 4\n"])
def test_a_line_that_is_no_user_is_refused(read, content):
    with pytest.raises(ValueError, match=r"line [14] starts with .* other users are numbers"):
        read(content, line_per_user=True)
    assert read(LINES + content + LINES, line_per_user=True).num_users == 3


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no line holds a user and an item"),
        (LINES, {"separator": ","}, "no line holds .*--separator"),
        ("1, 2, 3\n", {}, r"line 1 starts with '1,'.*--separator\): ','"),
        ("1 ; 2 ; 3\n", {}, r"--separator\): ';'"),
        ('1 2\n3 "4 5\n', {}, "line 2 does not split.*quoting=False"),
        ("1,2\n,3,4\n", {"separator": ","}, "more than half .* 2 with no user"),
        (LINES, {"item_column": "a"}, "item_column='a' does not apply to line_per_user"),
        (LINES, {"lists": True}, "lists=True does not apply"),
        (LINES, {"min_rating": 3}, "min_rating=3 does not apply"),
        (LINES, {"header": ["a", "b"]}, "header=.* does not apply"),
        ("{}", {"name": "log.jsonl"}, "line_per_user=True does not apply to JSON"),
    ],
)
def test_bad_lines_are_explained(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, line_per_user=True, **options)


@pytest.mark.parametrize(
    "options", [{}, {"header": False}, {"header": False, "separator": " "}], ids=str
)
def test_without_the_option_the_error_names_it(read, options):
    with pytest.raises(ValueError, match=r"line_per_user=True \(--line-per-user\)"):
        read("2 8\n10 31 5 31\n", **options)


def spaced(values):
    return " ".join(map(str, values))


CELLS = {
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "floats": lambda values: np.array(values, float),
    "null for empty": lambda values: values or None,
    "spaces": spaced,
    "json": json.dumps,
    "printed texts": lambda values: str(list(map(str, values))),
    "printed array": lambda values: str(np.array(values)),
}


def frame(cell):
    return pd.DataFrame(LISTS | {name: list(map(cell, LISTS[name])) for name in ("items", "times")})


@pytest.mark.parametrize("cell", CELLS)
def test_lists_in_a_dataframe(cell):
    assert_is_the_log(load(frame(CELLS[cell]), lists=True), TIMES)
    assert_is_the_log(load(frame(CELLS[cell]).drop(columns="times"), lists=True))


@pytest.mark.parametrize("cell", ["list", "null for empty", "spaces"])
def test_lists_in_files(read, read_parquet, cell):
    table = frame(CELLS[cell])
    assert_is_the_log(read_parquet(table, lists=True), TIMES)
    assert_is_the_log(read(table.to_csv(), lists=True), TIMES)
    lines = table.to_json(orient="records", lines=True)
    assert_is_the_log(read(lines, "log.jsonl", lists=True), TIMES)


def test_a_list_of_dates_in_parquet(read_parquet):
    dates = [list(pd.to_datetime(times, unit="s")) for times in LISTS["times"]]
    assert_is_the_log(read_parquet(frame(list).assign(times=dates), lists=True), TIMES)


@pytest.mark.parametrize(
    ("first", "second", "options", "times"),
    [
        ("60", "180", {}, [60, 60, 60, 180]),
        ("1970-01-01 00:01:00", "1970-01-01 01:03 +01:00", {}, [60, 60, 60, 180]),
        ("1970-01-01 00:01 1970-01-01 1970-01-01T00:02", "1970-01-01 00:03", {}, TIMES),
        (
            "1/1/70 12:01 AM",
            "1/1/70 12:03 AM",
            {"time_format": "%d/%m/%y %I:%M %p"},
            [60] * 3 + [180],
        ),
        ("1 2", "3", {"time_column": ""}, None),
    ],
)
def test_times_beside_a_list(read, first, second, options, times):
    content = f"user,item_ids,time\n10,31 5 31,{first}\n2,8,{second}\n"
    assert_is_the_log(read(content, lists=True, **options), times)


def test_a_separator_keeps_spaces_and_brackets_in_ids(read):
    log = read(
        "user,movies,ratings\nann,[REC]| Toy Story|Up [3D]|,4|5|1\n", lists="|", min_rating=2
    )
    assert (log.item_ids.tolist(), log.ratings.tolist()) == (["[REC]", "Toy Story"], [4, 5])


def test_ids_in_lists_stay_exact():
    cells = [[2**60 + 1, 3.0, "007"], "['Toy Story', \"Ocean's, 11\"]", '["\\u00e9"]']
    log = load(pd.DataFrame({"user": [1, 2, 3], "item": cells}), lists=True)
    ids = [str(2**60 + 1), "3", "007", "Toy Story", "Ocean's, 11", "é"]
    assert log.item_ids[log.pairs[:, 1]].tolist() == ids


@pytest.mark.parametrize(
    ("items", "times", "message"),
    [
        ([1, 2], [5], r"row 2 has 2 item\(s\) and 1 time\(s\).*time_column"),
        ("1 2", "5 6 7", r"row 2 has 2 item\(s\) and 3 time"),
        ([1, 2.5], [5, 6], "row 2 has the item id 2.5"),
        ([1, 2], [5, None], "row 2 has the time ''"),
        ([[1, 2], [3, 4]], [5, 6], r"row 2 has the item id \[1, 2\]"),
        (str(np.arange(2000)), 5, "cut short"),
    ],
)
def test_bad_lists_are_explained(items, times, message):
    table = pd.DataFrame({"user": [1, 2], "item": [[9], items], "time": [[4], times]})
    with pytest.raises(ValueError, match=message):
        load(table, lists=True)


def test_without_the_option_the_error_names_lists():
    for table in (frame(list), frame(list).rename(columns={"items": "item"})):
        with pytest.raises(ValueError, match=r"lists=True \(--lists\)"):
            load(table)


def test_only_empty_lists_are_no_log():
    with pytest.raises(ValueError, match="found no interactions"):
        load(frame(lambda values: []), lists=True)


@pytest.mark.parametrize("items", [[1, None], "[1, None]"])
def test_a_gap_in_a_list_is_skipped(items):
    table = pd.DataFrame({"user": [1, 2], "item": [[9], items], "time": [[4], [5, 6]]})
    with pytest.warns(UserWarning, match="1 with no item"):
        assert load(table, lists=True).timestamps.tolist() == [4, 5]
