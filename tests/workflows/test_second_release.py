"""Files that the second release wrote give the outputs that it stored beside them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks
from tests.workflows import saved, second, toy

pytestmark = pytest.mark.both_keras

FIXTURE = Path(__file__).parent / "fixtures" / f"second_keras{3 if toy.IS_KERAS_3 else 2}.tar.xz"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("second")
    shutil.unpack_archive(FIXTURE, folder, filter="data")
    return folder


@pytest.mark.parametrize("kind", saved.FORMATS)
def test_a_file_opens_whole(folder, kind):
    if kind in ("config", "keras", "keras_saved_model"):
        frameworks.skip_if_older_than_the_fixtures()
    stored = json.loads((folder / "outputs.json").read_text())[kind]
    got = second.reopen(folder, kind)
    assert got.keys() == stored.keys()
    for name, value in stored.items():
        if np.asarray(value).dtype.kind == "f":
            assert_allclose(got[name], value, rtol=1e-5, equal_nan=False, err_msg=name)
        else:
            assert got[name] == value, name
