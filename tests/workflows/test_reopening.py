"""Saved files, from this run and from the first release, each opened in a fresh process."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.workflows import saved, toy
from tests.workflows.processes import run_python

FIXTURE = Path(__file__).parent / "fixtures" / f"format1_keras{3 if toy.IS_KERAS_3 else 2}.tar.xz"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    new, kept = tmp_path_factory.mktemp("new"), tmp_path_factory.mktemp("kept")
    original = saved.outputs(saved.save(new))
    shutil.unpack_archive(FIXTURE, kept, filter="data")
    reopened = run_python("-m", "tests.workflows.saved", new, kept)
    return {"original": original, "new": reopened[0], "kept": reopened[1]}


@pytest.mark.parametrize("age", ["new", "kept"])
@pytest.mark.parametrize("kind", saved.FORMATS)
def test_a_file_opens_whole(results, kind, age):
    got = results[age][kind]
    assert isinstance(got, dict), got

    # Nine positives, three new draws, and four queued items.
    ids = np.array(got["ids"])
    assert ids[:9].tolist() == toy.ITEMS.tolist()
    assert len(ids) == 16
    assert got["ids"] == results["original"]["ids"]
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
