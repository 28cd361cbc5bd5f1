"""The next-item benchmark, on tiny generated data."""

import importlib

import pytest

from tests.next_item.logs import log_of, named, sku, walks
from tfrs_logq import next_item

pytestmark = [pytest.mark.keras3, pytest.mark.usefixtures("scripts")]


def test_neither_held_out_item_is_trained_on_and_the_test_reads_the_validation_item():
    log = log_of(walks(range(5)))
    validation, test = importlib.import_module("next_item").parts(log)
    for part, step in (validation, 4), (test, 5):
        assert named(log, part.pairs) == {(f"u{u}", sku(u + step)) for u in range(5)}
        before = {(f"u{u}", sku(u + earlier)) for u in range(5) for earlier in range(step)}
        assert named(log, part.train.pairs) == before


@pytest.mark.slow
def test_a_run_learns():
    run = importlib.import_module("next_item").run
    settings = next_item.Settings(epochs=2, width=16, learning_rate=0.02)
    result = run(log_of(walks(range(60))), None, settings, uncorrected=True)
    assert result["test"] > 0.8 > result["most popular"]
