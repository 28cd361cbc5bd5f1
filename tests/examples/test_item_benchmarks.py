"""The new-item benchmark, on tiny generated data."""

import importlib

import numpy as np
import pytest

from tfrs_logq import datasets

pytestmark = [pytest.mark.keras3, pytest.mark.usefixtures("scripts")]


@pytest.fixture
def log():
    """Each of 40 users has 40 of the 50 items of one genre."""
    random = np.random.default_rng(0)
    pairs = [(u, u % 4 * 50 + item) for u in range(40) for item in random.permutation(50)[:40]]
    items = np.arange(200)
    titles, genres = [f"Film{i} (1999)" for i in items], [f"Genre{i // 50}" for i in items]
    return datasets.Interactions(np.array(pairs), np.arange(40), items, None, titles, genres)


def test_an_item_is_described_by_its_genres_year_and_words():
    describe = importlib.import_module("new_items").describe
    expected = {"2001", "a", "film", "year:1968", "decade:196", "genre:Drama", "genre:Sci-Fi"}
    assert describe("2001: A Film (1968)", "Drama|Sci-Fi") == expected
    assert describe("Undated", "Drama") == {"undated", "genre:Drama"}


def test_validation_uses_only_the_training_rows_and_new_items_have_none(log):
    hold_out = importlib.import_module("new_items").hold_out
    test, validation = (hold_out(log, 0, validate) for validate in (False, True))
    assert sorted(np.concatenate(validation[:3]).tolist()) == sorted(test.train.tolist())
    for split in (test, validation):
        assert not np.isin(split.new[:, 1], split.train[:, 1]).any()


@pytest.mark.slow
def test_features_find_new_items_and_popularity_does_not(log):
    script = importlib.import_module("new_items")
    split, tokens = script.hold_out(log, 0, False), script.tokens_of(log)
    method, settings = script.METHODS["id + features"], script.Settings(batch_size=256)
    for pair in (
        script.trained(split, tokens, method, settings),
        script.nearest_by_features(split, tokens, 1),
    ):
        assert script.score(pair, split)["new alone"] > 0.99
    popular = script.score(script.most_popular(split), split)
    assert popular["new"] == popular["new slots"] == 0 and popular["new alone"] < 0.7
