"""Requests to the pinned exports, which `tests/models/export/pinned.py` describes.

This folder needs only NumPy, ONNX Runtime and pytest.
"""

import json
import re
import shutil
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from wsgiref.simple_server import make_server

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfrs_logq import serving

FIXTURES = Path(__file__).parent / "fixtures"
VECTORS = np.array([[1, 0], [0.5, 0.5], [0, 1], [-1, 0]])
UNIT_BIAS = np.log((np.array([0.4, 0.3, 0.2, 0.1]) + 0.25) / 2)
ANN = {"user": "ann", "history": [30], "dwell": [2.0], "taste": [0.25, 0]}


@pytest.fixture(scope="module")
def shop():
    return serving.load(FIXTURES / "history")


@pytest.fixture(scope="module")
def rich():
    return serving.load(str(FIXTURES / "features"))


def check(answer, ids, scores, is_fallback=False):
    assert (answer.ids, answer.is_fallback) == (list(ids), is_fallback)
    assert_allclose(answer.scores, scores, atol=1e-5)
    assert json.loads(json.dumps(answer)) == list(answer)


@pytest.mark.parametrize(
    ("x", "k", "options", "expected"),
    [
        (["a"], 2, {}, ("bc", [0.5, 0])),
        (["zz", "a"], 2, {}, ("bc", [0.5, 0])),
        (["d", "a", "c"], 4, {}, ("b", [0.5])),
        (["a", "c", "zz", "zz"], 10**30, {}, ("bd", [0.5, -0.5])),
        (["a"], 2, {"exclude_seen": False, "only": ["d", "a"]}, ("ad", [1, -1])),
        (["c"], 4, {"only": {"d", "a", "c", "zz"}}, ("ad", [0, 0])),
        (["a"], 2, {"only": []}, ("", [])),
        (["a"], 2, {"exclude": ("b", "zz", 7)}, ("cd", [0, -1])),
        (list("abcd"), 2, {}, ("", [])),
        (np.array(["a"]), 1, {}, ("b", [0.5])),
        ((b"a",), 1, {}, ("b", [0.5])),
        (["a"], 1, {"popularity": -1}, ("b", [1.14549])),
        (["c"], 2, {"popularity": -1, "only": ["a", "d"]}, ("da", -UNIT_BIAS[[3, 0]] / 2)),
        ([], 2, {"exclude": ["a"]}, ("bc", [0.3, 0.2], True)),
        (["zz"], 2, {"exclude": ["a"]}, ("bc", [0.3, 0.2], True)),
        (["A", "a ", "a\0", "", "\ud800"], 9, {"only": ["d", "b"]}, ("bd", [0.3, 0.1], True)),
    ],
)
def test_a_history(shop, x, k, options, expected):
    check(shop.recommend(x, k, **options), *expected)
    for count in 1, 20:
        check(shop.recommend_batch([["b"], *[x] * count], k, **options)[-1], *expected)


def test_similar_items(shop, rich):
    check(shop.similar("a", 2), "bc", [0.70711, 0])
    check(shop.similar("b", only=["d", "b", "c"]), "cd", [0.70711, -0.70711])
    check(shop.similar("zz", 2), "ab", [0.4, 0.3], True)
    check(rich.similar("10", 1), [20], [0.70711])


def test_a_batch_takes_exclusions_for_each_query(shop):
    xs, exclude = [["a"], [], ["c"]] * 100, [["b"], ["a"], []] * 100
    assert shop.recommend_batch(xs, 2, exclude=exclude) == [
        shop.recommend(x, 2, exclude=ids) for x, ids in zip(xs, exclude, strict=True)
    ]
    assert shop.recommend_batch([]) == []


def test_features_are_cut_with_their_history(rich):
    x = {**ANN, "history": [40, 10, 99, 30, 2**70, "x", 30.0], "dwell": [9, 2, 9, 3, 9, 9, -1]}
    scores = VECTORS @ [1 + 0.25 + 2, 3 - 1]
    answer = rich.recommend(x, exclude_seen=False, popularity=0)
    check(answer, [10, 20, 30, 40], scores)
    # Ann has seen item 20, and item 40 is in the part of the history that was cut.
    assert rich.recommend(x).ids == []


def test_the_popularity_is_the_recommenders_by_default(rich):
    scores = VECTORS @ [1.25, 2] - UNIT_BIAS
    check(rich.recommend(ANN), [10, 40], scores[[0, 3]])


@pytest.mark.parametrize("user", ["260", 260, 260.0, np.int16(260), np.float32(260), b"260"])
@pytest.mark.parametrize("item", [30, "30", 30.0, np.uint64(30)])
def test_a_number_and_its_text_are_one_id(rich, user, item):
    answer = rich.recommend({**ANN, "user": user, "history": [item]}, popularity=0)
    check(answer, [20, 10, 40], [1.625, 0.25, -0.25])


def test_a_stranger_is_not_given_what_is_known_to_be_seen(rich):
    check(rich.recommend({**ANN, "user": "bo"}), [10, 20, 40], [0.4, 0.3, 0.1], True)
    check(rich.recommend({**ANN, "history": ["030"]}), [10, 30, 40], [0.4, 0.2, 0.1], True)
    check(rich.recommend({**ANN, "history": [], "dwell": []}, 1), [10], [0.4], True)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ("a", {}, "`x` must be a list of ids, oldest first, got 'a'"),
        (3, {}, "`x` must be a list"),
        (None, {}, "`x` must be a list"),
        ({"a", "b"}, {}, "oldest first"),
        ({"history": ["a"]}, {}, "`x` must be a list"),
        ([[["a"]]], {}, r"An id in `x` must be a text or an exact integer, got \['a'\]"),
        *(([bad], {}, "An id in `x`") for bad in (None, True, 1.5, np.nan, 2.0**53)),
        (np.float32([2**24]), {}, "An id in `x`"),
        *((["a"], {"k": bad}, "`k` must be an integer") for bad in (0, 1.0, "3", None, True)),
        (["a"], {"exclude": "b"}, "`exclude` must be a list"),
        (["a"], {"only": "b"}, "`only` must be a list"),
        (["a"], {"exclude_seen": "no"}, "`exclude_seen` must be"),
        *((["a"], {"popularity": bad}, "`popularity` must") for bad in ("1", np.nan, 1e300)),
    ],
)
def test_a_wrong_request(shop, x, options, message):
    with pytest.raises(ValueError, match=message):
        shop.recommend(x, **options)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ("ann", r"must hold .*x\['user'\]"),
        ({"user": "ann"}, r"must hold .*x\['dwell'\]"),
        ({**ANN, "tast": 1}, "and nothing else"),
        ({**ANN, "user": ["ann", "260"]}, "must be one id.*recommend_batch"),
        ({**ANN, "dwell": [1, 2]}, "an entry for each of the 1 ids"),
        ({**ANN, "dwell": 1}, "an entry for each"),
        ({**ANN, "dwell": ["1"]}, "real numbers"),
        ({**ANN, "taste": [1]}, r"must have shape \[2\], got \[1\]"),
        ({**ANN, "taste": [1, np.nan]}, "must hold finite float32"),
        ({**ANN, "taste": [1, 1e300]}, "must hold finite float32"),
        ({**ANN, "taste": [0, 3e38], "dwell": [3e38]}, "gives NaN or overflows"),
    ],
)
def test_a_wrong_dict(rich, x, message):
    with pytest.raises(ValueError, match=message):
        rich.recommend(x)


def test_a_wrong_batch(shop, rich):
    with pytest.raises(ValueError, match="one entry for each query"):
        rich.recommend_batch(ANN)
    with pytest.raises(ValueError, match="`x` must be a list"):
        shop.recommend_batch(["a", "b"])
    with pytest.raises(ValueError, match="1 lists for 2 queries"):
        shop.recommend_batch([["a"], ["b"]], exclude=[["a"]])


def test_threads_get_their_own_answers(shop):
    def answer(number):
        history = ["abcdz"[digit % 5] for digit in (number, number // 5)]
        return shop.recommend(history, 3, exclude=["abcd"[number % 4]], popularity=number % 3 - 1)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, range(600))) == list(map(answer, range(600)))


def test_the_manuals_endpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FIXTURES / "history", "shop")
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    (code,) = (block for block in blocks if "def app(" in block)
    exec(code, variables := {})
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with make_server("127.0.0.1", 0, variables["app"]) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        try:
            answer = json.load(get(address + "?item=zz&item=a&k=2", timeout=10))
            assert answer == {"ids": ["b", "c"], "scores": [0.5, 0], "is_fallback": False}
            assert json.load(get(address, timeout=10))["is_fallback"]
            with pytest.raises(urllib.error.HTTPError, match="400"):
                get(address + "?k=0", timeout=10)
            shutil.copytree(FIXTURES / "blend", "shop", None, None, shutil.copy, dirs_exist_ok=True)
            assert json.load(get(address + "?item=a&k=1", timeout=10))["ids"] == ["d"]
        finally:
            server.shutdown()
