"""The folders that a release wrote, on each set-up, answer as they did.

`tests/workflows/served.py` and `command.py` describe them.
"""

import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tfrs_logq import serving

FIXTURES = Path(__file__).parents[1] / "workflows" / "fixtures"
ARCHIVES = [
    *(f"served_{writer}" for writer in ("keras2", "keras3", "jax", "torch")),
    *(f"command_{writer}" for writer in ("keras2", "keras3")),
]


@pytest.mark.parametrize("archive", ARCHIVES)
def test_each_folder_answers_as_it_did(archive, tmp_path):
    shutil.unpack_archive(FIXTURES / f"{archive}.tar.xz", tmp_path, filter="data")
    stored = json.loads((tmp_path / "answers.json").read_text())
    assert len(stored) == (7 if archive.startswith("served") else 1)
    for name, calls in stored.items():
        shop = serving.load(tmp_path / name)
        for call in calls:
            answer = getattr(shop, call["call"])(call["x"], 4, **call["options"])
            ids, scores, is_fallback = call["answer"]
            assert (answer.ids, answer.is_fallback) == (ids, is_fallback), (name, call)
            assert_allclose(answer.scores, scores, 1e-4, 1e-5, err_msg=f"{name}: {call}")
