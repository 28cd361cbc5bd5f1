from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tfrs_logq.datasets import Interactions, with_features

IDS = np.array(["7", "12", "007"], dtype=object)
LOG = Interactions(np.array([[0, 2], [0, 0]]), IDS[:1], IDS, titles=IDS + "!")
TABLE = pd.DataFrame({"sku": ["new", "007", "7"], "a": [0.5, 2, 3], "b": [True, False, True]})
VECTORS = pd.DataFrame({"code": TABLE["sku"], "vector": [[0.5, 1], [2, 0], [3, 1]]})


def assert_is_matched(log, features):
    assert log.item_ids.tolist() == ["7", "12", "007", "new"]
    assert (log.pairs.tolist(), log.titles.tolist()) == ([[0, 2], [0, 0]], [*IDS + "!", ""])
    assert (features.tolist(), features.dtype) == ([[3, 1], [0, 0], [2, 0], [0.5, 1]], np.float32)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE[["a", "sku", "b"]].set_axis([9, 4, 4]),
        TABLE.set_index("sku"),
        TABLE.set_index("sku", drop=False),
        TABLE.set_index("sku").rename_axis(None),
        VECTORS,
    ],
)
def test_a_dataframe_is_matched_by_id(table):
    before = table.copy()
    assert_is_matched(*with_features(LOG, table))
    pd.testing.assert_frame_equal(table, before)


WRITERS = {
    "numbered.csv": TABLE.to_csv,
    "excel.csv.gz": lambda path: TABLE.to_csv(path, sep=";", index=False, encoding="utf-8-sig"),
    "report.csv": lambda path: path.write_text(
        "Items\n\na,id,b,\n.5,new,1,\n,,,\n2,007,0,\n3,7,1,\n5.5,Total,2,\n"
    ),
    "items.jsonl": lambda path: VECTORS.to_json(path, orient="records", lines=True),
    "items.parquet": VECTORS.set_index("code").to_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_matched_by_id(tmp_path, read_parquet, name):
    WRITERS[name](tmp_path / name)
    assert_is_matched(*with_features(LOG, tmp_path / name))


def test_numbers_match_the_same_ids_as_text():
    log, features = with_features(LOG, pd.DataFrame({"item": [12.0, 7.0], "a": [1, 2]}))
    assert (log.num_items, features.tolist()) == (3, [[2], [1], [0]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE[:2], "only 1 of the log's 3 items"),
        (TABLE.assign(sku=["7", "12", "7"]), "the item '7' has several rows"),
        (TABLE.assign(sku=["7", None, "12"]), "row 2 has no item id"),
        (TABLE.assign(a=[1, np.inf, 2]), "`a` must be finite"),
        (TABLE.assign(ID=[1, 2, 3]), r"any of \['sku', 'ID'\].*id_column"),
        (TABLE.assign(sku=["012", "007", "7"]), "leading zeros.*'012' and '12'"),
        (TABLE.assign(item_id=1), r"any of \['sku', 'item_id'\]"),
        (VECTORS.assign(vector=[[1], [1, 0.5], [3]]), "'vector' must hold equally long list"),
        (TABLE[["sku"]], "expected rows of an item id and features"),
    ],
)
def test_bad_tables_are_explained(table, message):
    with pytest.raises(ValueError, match=message):
        with_features(LOG, table)


@pytest.mark.parametrize(
    ("content", "message"),
    [("7,0.5\n12,1.5\n007,2.5\n", "line 1 holds values"), ("id,a\n7,0,5\n12,1\n", "more values")],
)
def test_a_file_loses_no_value_in_silence(tmp_path, content, message):
    (tmp_path / "items.csv").write_text(content)
    with pytest.raises(ValueError, match=f"items.csv: .*{message}"):
        with_features(LOG, tmp_path / "items.csv")


def test_row_numbers_are_not_taken_for_ids(tmp_path):
    log = Interactions(LOG.pairs, IDS[:1], np.array(["1", "2", "3"], object))
    table = pd.DataFrame({"pid": [1, 2, 3], "price": [10, 20, 30]})
    table.to_csv(path := tmp_path / "items.csv")
    assert with_features(log, path)[1].tolist() == [[10], [20], [30]]
    assert with_features(log, pd.read_csv(path))[1].tolist() == [[10], [20], [30]]
    with pytest.raises(ValueError, match=r"any of \['pid', 'ID'\]"):
        with_features(replace(log, read_with={"item_column": "pid"}), table.assign(ID=[3, 2, 1]))
    table[::-1].to_csv(path)
    with pytest.raises(ValueError, match=r"could be 'pid', or the unnamed column 0.*id_column"):
        with_features(log, path)
    assert with_features(log, path, id_column="pid")[1].tolist() == [[10], [20], [30]]


def test_text_and_empty_cells_mean_the_same_in_tomorrows_table(tmp_path):
    rows = ["sku;title;price;genre", "7;Green tea;0,5;drink", "007;TEA, green;;drink"]
    (path := tmp_path / "items.csv").write_text("\n".join([*rows, "12;Rye;2,5;"]))
    log, today = with_features(LOG, path)
    assert today[:, 0].tolist() == [0.5, 2.5, 1.5] and (today[0, 1:] == today[2, 1:]).all()
    assert sorted(abs(today[0, 1:]))[-4:] == pytest.approx([0, 0.5**0.5, 0.5**0.5, 1])
    path.write_text("\n".join([*rows, "new;Black tea;1;drink"]))
    log, tomorrow = with_features(LOG, path)
    assert (tomorrow[0] == today[0]).all() and tomorrow[3, 1:] @ today[0, 1:] == pytest.approx(1.5)
    assert log.joined == {"matched": 2, "missing": 1, "only in the table": 1}


@pytest.mark.parametrize(
    ("cells", "expected", "width"),
    [
        (["3,50", "1.299,00", "0,125"], [3.5, 1299, 0.125], 1),
        (["3.50", "1,299.00", "N/A"], [3.5, 1299, 651.25], 1),
        (["3,50", "1 299,00", "1\u00a0000\u00a0000"], [3.5, 1299, 1e6], 1),
        (["38", "One size", "42"], [38, 40, 42], 257),
    ],
)
def test_numbers_as_shops_write_them(tmp_path, cells, expected, width):
    table = pd.DataFrame({"sku": IDS, "Größe": cells})
    table.to_csv(path := tmp_path / "items.csv", index=False, encoding="cp1252")
    features = with_features(LOG, path, encoding="cp1252")[1]
    assert features[:, 0].tolist() == expected and features.shape[1] == width
    with pytest.raises(ValueError, match="--features-encoding"):
        with_features(LOG, path)


def test_words_keep_their_columns_if_a_header_changes_its_case():
    table = pd.DataFrame({"sku": IDS, "title": ["red cup", "blue cup", "lamp"]})
    today = with_features(LOG, table.rename(columns=str.upper))[1]
    assert today.any() and np.array_equal(today, with_features(LOG, table)[1])
