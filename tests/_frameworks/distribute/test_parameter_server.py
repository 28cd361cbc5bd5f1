"""Two workers that update the state on two parameter servers at once, all on loopback."""

import contextlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests._frameworks.distribute import coordinator
from tests._frameworks.distribute.coordinator import ITEMS, STEPS
from tests._frameworks.distribute.loopback import free_addresses, without_proxies

pytestmark = pytest.mark.slow


SHARES = np.bincount(ITEMS) / len(ITEMS)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder, addresses = tmp_path_factory.mktemp("cluster"), free_addresses(4)
    cluster = json.dumps({"worker": addresses[:2], "ps": addresses[2:]})
    with contextlib.ExitStack() as stack:

        def start(role):
            process = subprocess.Popen(
                [sys.executable, "-m", coordinator.__name__, role, cluster, folder],
                cwd=Path(__file__).parents[3],
                env=without_proxies(),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process, folder / f"{role}.pickle"

        # With two tasks in one process, `fit` can hang on any model.
        for role in ("ps:0", "ps:1", "worker:0", "worker:1"):
            start(role)
        yield start


@pytest.fixture(scope="module", params=["whole", "partitioned"])
def run(start, request):
    """The partitioned run has string ids, and the other integers."""
    process, results = start(request.param)
    assert process.wait(timeout=200) == 0
    return pickle.loads(results.read_bytes())


def test_it_trains(run):
    assert run["losses"][1] < run["losses"][0]


def test_no_update_is_lost(run):
    assert run["streaming"]["draws"] == run["queue"]["filled"] == STEPS * len(ITEMS)
    assert run["sampler"]["calls"] == run["queue"]["steps"] == STEPS
    assert_allclose(run["shares"], SHARES, 1e-6)


def test_every_step_draws_afresh_from_the_whole_catalogue(run):
    draws = {tuple(map(int, read["drawn"])) for read in run["reads"]}
    assert len(draws) == len(run["reads"])
    assert set().union(*draws) == set(ITEMS)


def test_workers_see_an_adapted_and_a_restored_table(run):
    for q in (run["restored"], *(read["q"] for read in run["reads"])):
        assert_allclose(q, SHARES[ITEMS], 1e-6)


def test_a_table_from_outside_the_scope_is_refused(run):
    assert "was made outside `strategy.scope()`" in run["outside"]
