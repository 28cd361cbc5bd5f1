"""Requests to the pinned export of version 2, which `tests/models/export/pinned.py` describes."""

import math
import pickle
import shutil
from pathlib import Path

import pytest

from tfrs_logq import serving

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def shop():
    return serving.load(FIXTURES / "blend")


@pytest.mark.parametrize(
    ("x", "options", "expected"),
    [
        # The tower gives b 0.5, c 0 and d -1. Item d follows a by 5, which weighs 0.4 * 2.
        (["a"], {}, {"d": 3, "b": 0.5, "c": 0}),
        (["a"], {"only": ["c", "d"]}, {"d": 3, "c": 0}),
        (["a"], {"only": ["b"], "exclude": ["d"]}, {"b": 0.5}),
        (["a", "zz", "c"], {}, {"d": -0.5 + 4 * 0.6, "b": 0.5}),
        ([["c", "zz", "a", "a"], [], ["zz"]], {}, {"d": -0.5 + 4 / 2, "b": 0.5}),
        # With repeats, only the tower and -3 * log(1 + how often) count.
        (["a", "a"], {"exclude_seen": False, "only": ["a", "d"]}, {"d": -1, "a": 1 - math.log(27)}),
    ],
)
def test_the_counts_are_added(shop, x, options, expected):
    for answer in shop.recommend(x, **options), shop.recommend_batch([[], x], **options)[1]:
        assert answer.ids == list(expected)
        assert answer.scores == pytest.approx(list(expected.values()), abs=1e-5)


def test_strangers_get_the_recent_best_sellers_and_similar_is_the_towers(shop):
    assert shop.recommend([["zz"]], 2) == (["d", "c"], [0.5, 0.25], True)
    assert shop.similar("a") == serving.load(FIXTURES / "history").similar("a")


def test_a_folder_of_version_1_takes_baskets_unless_an_input_goes_by_position():
    shop = serving.load(FIXTURES / "history")
    assert shop.recommend([["a"], "c"]) == shop.recommend(["a", "c"])
    assert shop.recommend([["a", "b", "d"]]) == shop.recommend([("d", "b", "a")])
    with pytest.raises(ValueError, match="must be flat"):
        x = {"user": "ann", "history": [[10, 20]], "dwell": [1.0], "taste": [0, 0]}
        serving.load(FIXTURES / "features").recommend(x)


def test_among_is_only_prepared_once_and_both_can_be_pickled(shop):
    part, expected = shop.among(["d", "zz", "c", "a"]), shop.recommend(["a"], only=["c", "d"])
    assert part.num_items == 3 and part.recommend(["a"]) == expected
    assert shop.recommend(["a"], only=part) == expected
    assert part.recommend(["a"], only=["b", "c"]).ids == ["c"]
    assert part.similar("b").ids == ["a", "c", "d"] and part.recommend([], 1).ids == ["d"]
    for one in shop, part:
        assert pickle.loads(pickle.dumps(one)).recommend(["a"]) == one.recommend(["a"])
    with pytest.raises(ValueError, match="this recommender's `among`"):
        serving.load(FIXTURES / "history").recommend(["a"], only=part)


def test_a_data_frame_is_no_list_of_ids(shop):
    frame = type("Frame", (list,), {"columns": ["item"]})(["item"])
    for name in "exclude", "only":
        with pytest.raises(ValueError, match=f"`{name}` must be a list of ids"):
            shop.recommend(["a"], **{name: frame})


def test_a_small_export_outlasts_a_copy_over_its_files(tmp_path):
    shutil.copytree(FIXTURES / "blend", tmp_path, dirs_exist_ok=True)
    shop = serving.load(tmp_path)
    for file in tmp_path.glob("export-*/*"):
        file.write_bytes(b"")
    assert shop.recommend(["a"], 1).ids == ["d"]
