"""Saved files, from this run and from the first release."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.workflows import saved, toy
from tests.workflows.processes import run_python

FIXTURE = Path(__file__).parent / "fixtures" / f"format1_keras{3 if toy.IS_KERAS_3 else 2}.tar.xz"
AGES = ["new", "kept"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folders = {age: tmp_path_factory.mktemp(age) for age in AGES}
    shutil.unpack_archive(FIXTURE, folders["kept"], filter="data")
    return folders


@pytest.fixture(scope="module")
def original(folders):
    return saved.outputs(saved.save(folders["new"]))


@pytest.fixture(scope="module")
def reopened(folders, original):
    return dict(zip(AGES, run_python("-m", saved.__name__, *folders.values()), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("age", AGES)
@pytest.mark.parametrize("kind", saved.FORMATS)
def test_a_file_opens_whole(folders, original, kind, age):
    check(saved.reopen(folders[age], kind), original, kind)


@pytest.mark.slow
@pytest.mark.both_keras
@pytest.mark.parametrize("age", AGES)
@pytest.mark.parametrize("kind", saved.FORMATS)
def test_a_file_opens_whole_in_a_fresh_process(reopened, original, kind, age):
    got = reopened[age][kind]
    assert isinstance(got, dict), got
    check(got, original, kind)


def check(got, original, kind):
    # Nine positives, three new draws, and four queued items.
    ids = np.array(got["ids"])
    assert ids[:9].tolist() == toy.ITEMS.tolist()
    assert len(ids) == 16
    assert got["ids"] == original["ids"]
    q = (8 * toy.Q[ids] + 3 / 5) / 11
    embeddings = toy.USER_TABLE[toy.USERS], toy.ITEM_TABLE[ids]
    rows = toy.reference_losses("refined", *embeddings, q=q, ids=ids, temperature=saved.TEMPERATURE)
    expected = {
        "q": q,
        "layer": rows.sum(),
        "task": toy.row_losses("refined").sum(),
        "by_item": toy.Q[toy.ITEMS],
        "by_title": toy.Q[toy.ITEMS],
        "streaming": np.bincount(toy.ITEMS)[toy.ITEMS] / 9,
    }
    for loss in toy.LOSSES if kind in saved.COMPILED_FORMATS else []:
        expected[f"{loss}_labels"] = toy.row_losses(loss, corrected=False).sum()
        expected[f"{loss}_ids"] = toy.row_losses(loss).sum()
    for name, value in expected.items():
        assert_allclose(got[name], value, rtol=1e-5, err_msg=name)
