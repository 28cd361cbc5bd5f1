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
        (TABLE.assign(title="Up"), "the column 'title' must hold a number"),
        (TABLE.assign(a=[1, np.nan, 2]), "`a` must be finite"),
        (TABLE.assign(item_id=1), r"any of \['sku', 'item_id'\]"),
        (VECTORS.assign(vector=[[1], [1, 2], [3]]), "'vector' must hold .* equally long list"),
        (TABLE[["sku"]], "expected rows of an item id and numbers"),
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
