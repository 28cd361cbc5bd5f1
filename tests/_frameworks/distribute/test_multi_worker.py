"""Two processes on loopback against the reference on the whole batch."""

import contextlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tests._frameworks.distribute import problem, sources, worker
from tests._frameworks.distribute.loopback import free_addresses, without_proxies

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, cluster = tmp_path_factory.mktemp("workers"), {"worker": free_addresses(2)}
    with contextlib.ExitStack() as stack:
        processes = []
        for index in range(2):
            config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
            process = subprocess.Popen(
                [sys.executable, "-m", worker.__name__, folder / f"{index}.pickle"],
                cwd=Path(__file__).parents[3],
                env={**without_proxies(), "TF_CONFIG": json.dumps(config)},
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        for process in processes:
            assert process.wait(timeout=300) == 0
    return [pickle.loads((folder / f"{index}.pickle").read_bytes()) for index in range(2)]


def joined(first, second):
    return [(*a, *b) for a, b in zip(first, second, strict=True)]


def test_loss_and_gradients(results):
    problem.check(worker.CASE, joined(results[0]["loss"], results[1]["loss"]))


def test_sources_and_their_state(results):
    """The tables are resizable and the seed differs by process: both need the broadcast."""
    outputs, states = zip(*(result["state"] for result in results), strict=True)
    sources.check(joined(*outputs), states[0] + states[1])
