"""The next-item benchmark, on tiny generated data."""

import importlib

import pytest

from tests.next_item.logs import log_of, named, sku, walks
from tfrs_logq import next_item

pytestmark = [pytest.mark.keras3, pytest.mark.usefixtures("scripts")]


def test_the_test_is_the_first_basket_of_the_last_days_and_none_of_them_is_trained_on():
    benchmark = importlib.import_module("next_item")
    log = log_of(walks(range(5)).assign(time=lambda rows: 86400 * rows["time"]))
    train, test = benchmark.split(log, days=1.5)
    assert named(log, train.pairs) == {(f"u{u}", sku(u + n)) for u in range(5) for n in range(4)}
    (items, ages), target = benchmark.cases_of(train, test)[2]
    assert (items.tolist(), ages.tolist(), target.tolist()) == ([2, 3, 4, 5], [3, 2, 1, 0], [6])


@pytest.mark.slow
def test_a_run_learns():
    benchmark = importlib.import_module("next_item")
    settings = next_item.Settings(epochs=2, width=16, learning_rate=0.02)
    result = benchmark.run(*benchmark.split(log_of(walks(range(60))), None), None, settings)
    assert result["new_items: served"] > 0.8 > result["new_items: most popular"]
