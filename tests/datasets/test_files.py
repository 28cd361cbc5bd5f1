import bz2
import contextlib
import gzip
import io
import json
import lzma
import re
import uuid
import zipfile

import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import load

pytestmark = [pytest.mark.filterwarnings("error::UserWarning")]

ROWS = "10,5,4,1704153600\n2,31,3,1704240000\n10,31,1,1704067200\n"
HEADER = "userId,movieId,rating,timestamp\n"
LOG = HEADER + ROWS
TIMES = [1704153600, 1704240000, 1704067200]
JSON_LINES = "".join(
    json.dumps({"user_id": user, "asin": item, "timestamp": time, "tags": ["a", {"b": None}]})
    + "\n"
    for user, item, time in zip([10, "2", 10.0], [5, 31, 31], TIMES, strict=True)
)


def assert_is_the_log(log):
    assert log.pairs.tolist() == [[1, 0], [0, 1], [1, 1]]
    assert log.user_ids.tolist() == ["2", "10"]
    assert log.item_ids.tolist() == ["5", "31"]
    assert log.timestamps.tolist() == TIMES
    assert log.pairs.dtype == log.timestamps.dtype == np.int64
    assert log.titles is None and log.genres is None


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


FORMS = {
    "ratings.csv": LOG,
    "u.data": ROWS.replace(",", "\t"),
    "U1.BASE": ROWS.replace(",", "\t"),
    "ratings.dat": ROWS.replace(",", "::"),
    "windows.dat": "\ufeff\r\n" + ROWS.replace(",", "::").replace("\n", "\r\n"),
    "log.csv.gz": gzip.compress(LOG.encode()),
    "log.csv.bz2": bz2.compress(LOG.encode()),
    "log.csv.XZ": lzma.compress(LOG.encode()),
    "log.jsonl.xz": lzma.compress(JSON_LINES.encode()),
    "log.zip": zipped({"log.csv": "Title\n" + LOG}),
    "mac.zip": zipped({"a/": "", "a/log.jsonl": JSON_LINES, "__MACOSX/a/._log.jsonl": "x"}),
    "grouplens.zip": zipped({"u.data": ROWS.replace(",", "\t")}),
    "tabs.txt": LOG.replace(",", "\t"),
    "pipes.csv": LOG.replace(",", "|"),
    "excel.csv": "\ufeffsep=;\r\n" + LOG.replace(",", ";").replace("\n", "\r\n"),
    "mac.csv": LOG.replace("\n", "\r"),
    "padded.csv": LOG.replace(",", " , "),
    "nul.csv": LOG.replace("10,", "10\0,", 1),
    "quoted.csv": re.sub(r"(\w+)", r'"\1"', LOG),
    "title.csv": "Ratings, by user,,\n,,,\n\n" + LOG,
    "blank-rows.csv": LOG.replace("\n", "\n\n,,,\n"),
    "trailing-comma.csv": HEADER + ROWS.replace("\n", ",\n"),
    "joined.csv": LOG.replace("\n2,", f"\n\ufeff{HEADER}2,"),
    "joined-quoted.csv": re.sub(r"(\w+)", r'"\1"', LOG.replace("\n2,", f"\n\ufeff{HEADER}2,")),
    "quote-in-title.csv": '"Ratings\n' + LOG,
    "long-note.csv": LOG.replace(",4,", f",{'x' * 200_000},"),
    "names.csv": "Customer ID,product-id,stars,Created At\n" + ROWS,
    "notes.csv": LOG.replace(",4,", ',"très bien,\n""really""",'),
    "recbole.inter": ("user_id:token,item_id:token,rating:float,timestamp:float\n" + ROWS).replace(
        ",", "\t"
    ),
    "amazon.csv": "user_id,parent_asin,rating,timestamp\n" + ROWS,
    "both-asins.csv": "user_id,asin,parent_asin,timestamp\n" + ROWS,
    "books.csv": re.sub(r"([\w-]+)", r'"\1"', "User-ID,ISBN,Book-Rating,Time\n" + ROWS).replace(
        ",", ";"
    ),
    "book-and-isbn.csv": "user_id,book_id,isbn,timestamp\n" + ROWS,
    "log.jsonl": JSON_LINES,
    "log.JSON.gz": gzip.compress(JSON_LINES.encode()),
    "windows.ndjson": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "float-times.csv": LOG.replace("00\n", "00.0\n"),
    "dates.csv": "item,user,date\n5,10,2024-01-02\n31,2,2024-01-03T01:00+01:00\n31,10,2024-01-01",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_log(read, name):
    assert_is_the_log(read(FORMS[name], name))


NAMES = ["user", "item", "rating", "time"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (LOG.replace(",4,", ",très,").encode("latin-1"), {"encoding": "latin-1"}),
        (LOG.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        (("\ufeff" + ROWS).encode(), {"encoding": "utf8", "header": NAMES}),
        ("Ratings\n" + LOG.replace(",", " "), {"separator": " "}),
        (LOG.replace(",", " \t "), {"separator": r"\s+"}),
        (LOG.replace(",", "\t"), {"separator": r"\t"}),
        (LOG.replace(",", "\x01"), {"separator": "\x01"}),
        (LOG.replace(",", "§"), {"separator": "§"}),
        (LOG.replace(",", "||").replace("|4|", "|é|x|") + "\n", {"separator": "||"}),
        (LOG.replace(",", "::").replace(":4:", ":a: b:"), {"separator": "::"}),
        (ROWS.replace(",", "::"), {"separator": "::"}),
        (ROWS, {"header": NAMES}),
        (ROWS.replace(",", ";").replace(";4;", ";4,5;"), {"header": NAMES}),
        ('"note,user,item,time\n' + re.sub(r"(\d+,\d+),\d,", r",\1,", ROWS), {"quoting": False}),
        (LOG.replace(",", "||").replace("|4|", '|"4|'), {"separator": "||"}),
        ("1::2::3::4\n" + LOG, {"separator": ","}),
        ("\n" + ROWS.replace(",", ";"), {"header": False, "time_column": 3}),
        (ROWS.replace(",", "::"), {"header": None, "time_column": "3"}),
        (
            re.sub(r"(?m)^(\d+),(\d+)", r"\2,\1", ROWS),
            {"header": False, "user_column": 1, "item_column": 0, "time_column": 3},
        ),
        (FORMS["recbole.inter"], {"user_column": "user_id", "item_column": "item_id:token"}),
    ],
)
def test_options_give_the_same_log(read, content, options):
    assert_is_the_log(read(content, **options))


def test_the_encoding_reaches_the_ids(read):
    for name, text in [("a.csv", "user,item\né,b"), ("a.jsonl", '{"user": "é", "item": "b"}')]:
        assert read(text.encode("latin-1"), name, encoding="latin-1").user_ids.tolist() == ["é"]


def test_json_keeps_long_ids_and_finds_keys_in_any_order(read):
    content = f'{{"user": {2**70 + 1}, "item": "007"}}\n{{"x": 1, "item": 7, "user": {2**53 + 1}}}'
    log = read(content, "log.jsonl")
    assert log.user_ids.tolist() == [str(2**53 + 1), str(2**70 + 1)]
    assert log.item_ids[log.pairs[:, 1]].tolist() == ["007", "7"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n", {}, "no interactions"),
        (JSON_LINES + '{"user_id": 1', {}, "line 4.*not one JSON object"),
        pytest.param(JSON_LINES + "[" * 10**6, {}, "line 4 is nested too deep", id="deeper"),
        pytest.param(
            f'{{"user": 1, "item": {"[" * 1000}{"]" * 1000}}}',
            {},
            "line 1 is nested too deep|row 1 has the item id",  # Python 3.12 goes deeper.
            id="deep",
        ),
        ('[{"user": 1, "item": 2}]', {}, "line 1.*DataFrame"),
        (JSON_LINES, {"item_column": "tags"}, "row 1 has the item id .*item_column"),
        (JSON_LINES, {"separator": ","}, "separator=',' does not apply to JSON lines"),
    ],
)
def test_bad_json_is_explained(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, "log.jsonl", **options)


TABLE_FORMS = {
    "integers": lambda frame: frame,
    "strings": lambda frame: frame.astype(str),
    "floats": lambda frame: frame.astype(float),
    "categories": lambda frame: frame.astype({"user": pd.CategoricalDtype([10, 99, 2])}),
    "text categories": lambda frame: frame.astype(str).astype("category"),
    "float categories": lambda frame: frame.astype(float).astype("category"),
    "bytes": lambda frame: frame.assign(user=[b"10", b"2", b"10"]),
    "index": lambda frame: frame.set_index("user"),
    "two indexes": lambda frame: frame.set_index(["user", "item"]),
    "other index": lambda frame: frame.set_axis([7, 7, 3]),
    "datetimes": lambda frame: frame.assign(time=pd.to_datetime(TIMES, unit="s")),
    "dates": lambda frame: frame.assign(time=pd.to_datetime(TIMES, unit="s").date),
    "zoned": lambda frame: frame.assign(
        time=pd.to_datetime(TIMES, unit="s", utc=True).tz_convert("Asia/Tokyo")
    ),
}


def table(form):
    return TABLE_FORMS[form](
        pd.DataFrame({"user": [10, 2, 10], "item": [5, 31, 31], "time": TIMES})
    )


@pytest.mark.parametrize("form", TABLE_FORMS)
def test_parquet_gives_the_same_log(read_parquet, form):
    assert_is_the_log(read_parquet(table(form)))


@pytest.mark.parametrize("form", TABLE_FORMS)
def test_a_dataframe_gives_the_same_log_and_stays_as_it_was(form):
    frame = table(form)
    assert_is_the_log(load(frame))
    pd.testing.assert_frame_equal(frame, table(form))


def test_a_dataframe_with_numbered_columns_and_mixed_types():
    frame = pd.DataFrame({0: [10, "2", 10.0], 1: [5, 31, 31], 2: TIMES})
    assert_is_the_log(load(frame, time_column=2))
    with pytest.warns(UserWarning, match="1 with no user"):
        assert load(frame.replace("2", None)).user_ids.tolist() == ["10"]
    with pytest.raises(ValueError, match="encoding='latin-1' does not apply to a DataFrame"):
        load(frame, encoding="latin-1")


@pytest.mark.parametrize("numbers", [(1, 2), (2**127 + 5, 2**128 - 1)])
def test_uuids_are_read_as_text(read_parquet, tmp_path, numbers):
    import pyarrow.parquet

    ids = [uuid.UUID(int=number) for number in numbers]
    binary = pyarrow.array([id_.bytes for id_ in ids], pyarrow.binary(16))
    columns = {"user": binary.cast(pyarrow.uuid()), "item": binary}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "uuids.parquet")
    frame = pd.DataFrame({"user": ids, "item": [id_.bytes for id_ in ids]})
    logs = [load(tmp_path / "uuids.parquet"), load(frame)]
    with contextlib.suppress(pyarrow.ArrowInvalid):  # pyarrow 18 can't write Python's UUIDs.
        logs.append(read_parquet(frame))
    for log in logs:
        assert log.user_ids.tolist() == log.item_ids.tolist() == list(map(str, ids))


def test_other_binary_ids_are_read_as_hexadecimal():
    log = load(pd.DataFrame({"user": [b"\xff\x00", b"ab"], "item": [1, 2]}))
    assert log.user_ids.tolist() == ["6162", "ff00"]


@pytest.mark.parametrize(
    ("users", "message"),
    [
        ([1.0, 1.5], "row 2 has the user id 1.5"),
        ([1.0, 2.0**53], "row 2 .* not an exact integer"),
        (np.float32([1, 2**24]), "row 2 .* not an exact integer"),
    ],
)
def test_bad_parquet_ids(read_parquet, users, message):
    with pytest.raises(ValueError, match=message):
        read_parquet(pd.DataFrame({"user": users, "item": [1, 2]}))


@pytest.mark.parametrize(
    "users", [["1", None], [1.0, np.nan], pd.Categorical(["1", None]), pd.Categorical([None, "1"])]
)
def test_missing_parquet_ids(read_parquet, users):
    with pytest.warns(UserWarning, match="1 with no user"):
        log = read_parquet(pd.DataFrame({"user": users, "item": [1, 2]}))
    assert (log.user_ids.tolist(), log.num_items) == (["1"], 1)


def test_ids_stay_as_typed(read):
    ids = ["007", "7", "NA", "null", "nan", "1e3", "é", "É", "9007199254740993", "a,b"]
    log = read("user,item\n" + "".join(f'"{id_}",x\n' for id_ in ids))
    assert log.user_ids[log.pairs[:, 0]].tolist() == ids
    assert (log.num_users, log.num_items, log.timestamps) == (10, 1, None)


@pytest.mark.parametrize(("plain", "other"), [("12", "12.0"), ("\xe9", "e\u0301")])
def test_two_spellings_of_an_id_are_one_id(read, plain, other):
    log = read(f"user,item\n{other},x\nabcde,x\n{plain},y\n")
    assert (log.user_ids.tolist(), log.pairs[:, 0].tolist()) == ([plain, "abcde"], [0, 1, 0])
    assert read(f"user,item\n{other},x\n").user_ids.tolist() == [plain]
    assert read(f"user,item\n{other},x\n", like=log).user_ids.tolist() == [plain, "abcde"]


@pytest.mark.parametrize("rounded", ["1.23457E+11", "1,23457E+11", "1e+16"])
@pytest.mark.parametrize("header", ["user;item", "item;user"])
def test_ids_that_a_spreadsheet_rounded_are_refused(read, header, rounded):
    with pytest.raises(ValueError, match=f"row 3 has the {header[:4]} id .*rounded by a spread"):
        read(f"{header}\n1e11;x\n{rounded};x\n")


def test_named_columns_win_over_usual_names(read):
    content = "who,what,user,when\n" + ROWS
    assert_is_the_log(read(content, user_column="who", item_column="What", time_column="when"))


def test_time_options(read):
    content = "user,item,date\na,b,02/01/2024\n"
    assert read(content, time_format="%d/%m/%Y").timestamps.tolist() == [1704153600]
    assert read(content, time_format="%m/%d/%Y").timestamps.tolist() == [1706745600]
    assert read(content, time_column="").timestamps is None


@pytest.mark.parametrize(
    ("text", "time"),
    [("1704153600000000001", 1704153600000000001), ("1.5", 1.5), ("1970-01-01 00:00:01.25", 1.25)],
)
def test_times_keep_their_precision(read, text, time):
    assert read(f"user,item,time\na,b,{text}\n").timestamps.tolist() == [time]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER, {}, "no interactions"),
        (ROWS, {}, "add a header row"),
        (ROWS.replace(",", "\t"), {}, "add a header row"),
        ("a;b\n1;2\n", {}, r"\['a', 'b'\].*user_column \(--user-column\)"),
        (",a,b,c\n0,1,customer,product\n1,2,x,y\n", {}, "no user column"),
        (LOG, {"item_column": "film"}, "item_column .* is 'film'; expected one of .*movieId"),
        (LOG, {"time_column": "when"}, "time_column .* is 'when'"),
        (LOG, {"item_column": "userId"}, "both point to 'userId'"),
        ("user,user_id,item\n1,2,3\n", {}, "any of .*Choose with user_column"),
        ("user,user,item\n1,2,3\n", {"user_column": "user"}, "Rename one"),
        ("user,item\nann,\nbob,\n", {}, "more than half .* 2 with no item"),
        (LOG + "7,8,1\n", {}, "row 5 has the time ''"),
        (LOG + "7,8,1,2024-01-01\n", {}, "row 5 .* expected a number"),
        ("note,user,item\nwell, ok,1,2\n", {}, "row 2 does not split"),
        (LOG + "7,8,4,5,100\n", {}, "row 5 does not split"),
        (LOG + "7,8,4,5,6,100\n", {}, "more values than the columns"),
        ("1::2::3::4\n1:9:2::3::4\n", {}, "row 2 does not split"),
        (LOG + '"7,8,4,5\n', {}, "unclosed quote"),
        ('user,item\n1,"a\nb"\n', {}, "row 2 .* spans lines"),
        ("user,item,date\na,b,01/02/2024\n", {}, "row 2 .*'01/02/2024'.*time_format"),
        ("user,item\na,b\n", {"time_format": "%Y"}, "no time column"),
        (ROWS, {}, r"header=False \(--no-header\) or load a pandas DataFrame"),
        (LOG.replace(",", " "), {}, r"separator \(--separator\)"),
        (ROWS.replace(",", " "), {"header": False}, r"none of .*--separator"),
        ("1;4,5\n2;3,5\n", {"header": False}, r"each of .*--separator"),
        (ROWS, {"header": NAMES[:3]}, "row 1 does not split.*--header"),
        (ROWS + "1,2,3,4,5,6\n", {"header": False}, "more values than the columns"),
        ("user||item\n1||2\n1||2||3\n", {"separator": "||"}, "row 3 does not split"),
        (JSON_LINES, {}, r"suffix \.jsonl, or load a pandas DataFrame"),
        (LOG.encode("utf-16-le"), {}, "not UTF-8.*--encoding.*utf-16"),
        ("user,item\né,b\n", {"encoding": "ascii"}, "not ascii.*--encoding.*DataFrame"),
        (LOG.encode("utf-16"), {}, "not UTF-8"),
        ("user,item\né,b\n".encode("cp1252"), {}, "not UTF-8"),
    ],
)
def test_bad_files_are_explained(read, content, options, message):
    with pytest.raises(ValueError, match=f"log.csv: .*{message}"):
        read(content, **options)


def test_skipped_rows_that_hold_values_are_reported(read):
    with pytest.warns(UserWarning, match="skipped: 2 with no user"):
        assert_is_the_log(read(LOG + ",,8,\n,,,\n,,2.7,\n"))


@pytest.mark.parametrize(
    "footer",
    ["Total,,17.0,", "Total", "\nSumme,,8,5112460800\nMittel,,2.7,\n\n", ",Total,8,", "(3 rows)"],
)
def test_totals_below_the_log_are_skipped_with_one_warning(read, footer):
    with pytest.warns(UserWarning, match=r"skipped: [12] with no") as caught:
        assert_is_the_log(read(LOG + footer))
    assert len(caught) == 1


DAMAGED = {
    "two.zip": (zipped({"a.csv": LOG, "b.csv": LOG}), r"holds 2 files, \['a.csv', 'b.csv'\]"),
    "none.zip": (zipped({}), "holds 0 files"),
    "parquet.zip": (zipped({"a.parquet": "PAR1"}), r"cannot read \.parquet .*Unpack"),
    "locked.zip": (
        re.sub(rb"(?s)(PK\x01\x02....).", b"\\1\x01", zipped({"a.csv": LOG})),
        "password.*Unpack",
    ),
    "log.tar.xz": (lzma.compress(b"x"), r"cannot read \.tar"),
    "cut.xz": (lzma.compress(LOG.encode())[:-30], "ended before"),
    **{f"plain.{suffix}": (LOG, "") for suffix in ("gz", "bz2", "xz", "zip")},
}


@pytest.mark.parametrize("name", DAMAGED)
def test_bad_packed_files_are_explained(read, name):
    content, message = DAMAGED[name]
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(content, name)


@pytest.mark.parametrize("header", [False, NAMES])
def test_a_header_is_not_read_as_values(read, header):
    with pytest.raises(ValueError, match=r"looks like a header\. Leave out"):
        read(LOG, header=header)


def test_ids_that_equal_the_column_numbers_are_no_repeated_header(read):
    assert read("0,1\n2,3\n", header=False).user_ids.tolist() == ["0", "2"]


def test_rows_are_checked_and_counted_across_chunks(read):
    content = "user,item\n" + "1,2\n" * 200_000
    assert read(content + "\n3,4\n").pairs[-2:].tolist() == [[0, 0], [1, 1]]
    assert len(read(content + "\n").pairs) == 200_000
    with pytest.raises(ValueError, match="row 200002 does not split"):
        read(content + "3,4,5\n")


def test_other_kinds_of_path(read, tmp_path):
    with pytest.raises(ValueError, match=r"cannot read \.xlsx"):
        read(b"PK", "log.xlsx")
    with pytest.raises(ValueError, match="this is a folder"):
        load(tmp_path)
