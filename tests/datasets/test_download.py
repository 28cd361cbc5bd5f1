import hashlib
import sys
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tfrs_logq.datasets import _download, load

ARCHIVES = {
    "ml-100k": {
        "u.data": "4\t10\t3\t100\n5\t2\t1\t200\n",
        "u.item": (
            "10|Café: Noir (1990)|01-Jan-1990||link|0|1|0|0|0|0|0|0|0|0|0|0|0|0|0|0|0|0|1\n"
            "1|Unrated (1991)|||link|1|0|0|0|0|0|0|0|0|0|0|0|0|0|0|0|0|0|0\n"
            '2|"Hi" (1992)|||link|0|0|0|0|0|1|0|0|0|0|0|0|0|0|0|0|0|0|0\n'
        ),
    },
    "ml-1m": {
        "ratings.dat": "4::10::3::100\n5::2::1::200\n",
        "movies.dat": (
            "10::Café: Noir (1990)::Action|Western\n"
            "1::Unrated (1991)::Drama\n"
            '2::"Hi" (1992)::Comedy\n'
        ),
    },
}


@pytest.fixture(autouse=True)
def stop_server(tmp_path, monkeypatch):
    """Points every test here at a loopback server, and yields the function that stops it."""
    for name, members in ARCHIVES.items():
        path = tmp_path / f"{name}.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for member, text in members.items():
                archive.writestr(f"{name}/{member}", text.encode("latin-1"))
        checksum = hashlib.md5(path.read_bytes()).hexdigest()
        monkeypatch.setitem(_download.CHECKSUMS, name, f"md5:{checksum}")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    monkeypatch.setattr(_download, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def stop():
        server.shutdown()
        server.server_close()

    yield stop
    stop()


@pytest.mark.parametrize("name", ARCHIVES)
def test_downloads_with_progress_then_uses_the_cache(name, tmp_path, stop_server, capsys):
    downloaded = load(name, cache_dir=tmp_path / "cache")
    assert "100%" in capsys.readouterr().err
    stop_server()
    for log in (downloaded, load(name, cache_dir=tmp_path / "cache")):
        assert log.pairs.tolist() == [[0, 1], [1, 0]]
        assert log.item_ids.tolist() == ["2", "10"]
        assert log.timestamps.tolist() == [100, 200]
        assert log.titles.tolist() == ['"Hi" (1992)', "Café: Noir (1990)"]
        assert log.genres.tolist() == ["Comedy", "Action|Western"]
    liked = load(name, cache_dir=tmp_path / "cache", min_rating=3)
    assert (liked.ratings.tolist(), liked.titles.tolist()) == ([3], ["Café: Noir (1990)"])


def test_a_wrong_checksum_is_refused_and_not_cached(tmp_path):
    (tmp_path / "ml-1m.zip").write_text("Please log in to use this network.")
    with pytest.raises(ValueError, match="MD5"):
        load("ml-1m", cache_dir=tmp_path / "cache")
    assert list((tmp_path / "cache").iterdir()) == []


def test_offline_advice_works(tmp_path, stop_server):
    stop_server()
    with pytest.raises(ConnectionError, match=r"'ml-small'.*put a copy of ml-1m\.zip in .*cache"):
        load("ml-1m", cache_dir=tmp_path / "cache")
    (tmp_path / "ml-1m.zip").rename(tmp_path / "cache" / "ml-1m.zip")
    assert load("ml-1m", cache_dir=tmp_path / "cache").user_ids.tolist() == ["4", "5"]


def test_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    with pytest.raises(ImportError, match=r"needs pooch.*tfrs-logq\[examples\]"):
        load("ml-1m", cache_dir=tmp_path / "cache")
