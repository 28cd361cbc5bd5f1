"""Fetches GroupLens's archives."""

import os
from pathlib import Path

import pooch
import requests

BASE_URL = "https://files.grouplens.org/datasets/movielens/"
CHECKSUMS = {
    "ml-100k": "md5:0e33842e24a9c977be4e0107933c0723",
    "ml-1m": "md5:c4d9eecfca2ab87c1945afe126590906",
}


def fetch(name: str, members: list[str], cache_dir: str | os.PathLike[str] | None) -> list[Path]:
    """Returns the paths of the named files of an archive, downloading it if it is not cached."""
    folder = Path(pooch.os_cache("tfrs_logq") if cache_dir is None else cache_dir).expanduser()
    url = f"{BASE_URL}{name}.zip"
    try:
        unpacked = pooch.retrieve(
            url,
            known_hash=CHECKSUMS[name],
            fname=f"{name}.zip",
            path=folder,
            processor=pooch.Unzip([f"{name}/{member}" for member in members]),
            progressbar=True,
        )
    except requests.RequestException as error:
        raise ConnectionError(
            f"Could not download {url} ({type(error).__name__}). Use 'ml-small', which needs no "
            f"download, or the path of a log of your own, or put a copy of {name}.zip in {folder}."
        ) from error
    by_name = {Path(path).name: Path(path) for path in unpacked}
    return [by_name[member] for member in members]
