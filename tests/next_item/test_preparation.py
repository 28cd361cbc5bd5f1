"""What happens to a log and its features before anything is trained."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.next_item.logs import NUM_ITEMS, log_of, walks
from tfrs_logq import datasets, next_item
from tfrs_logq.next_item._features import whitened
from tfrs_logq.next_item._record import pair_hashes

pytestmark = pytest.mark.keras2


def test_the_hash_of_a_pair_is_a_saved_format():
    from hashlib import blake2b

    user, item = (
        int.from_bytes(blake2b(x, digest_size=8).digest(), "little") for x in (b"u0", b"000")
    )
    expected = (user * 0x9E3779B97F4A7C15) % 2**64 ^ item
    log = log_of(walks([0], steps=1))
    assert pair_hashes(log, datasets.baskets(log)).tolist() == [expected]


@pytest.mark.parametrize(
    ("users", "blocks", "dropout"),
    [(10, 1, 0.25), (160, 1, 0.2125), (640, 2, 0.1375), (3000, 2, 0.1)],
)
def test_open_settings_follow_the_rows_for_each_item(users, blocks, dropout):
    chosen = next_item.Settings(momentum=0).for_log(log_of(walks(range(users))))
    assert (chosen.blocks, chosen.dropout, chosen.momentum) == (blocks, pytest.approx(dropout), 0)


def test_whitening_ignores_units_and_hardly_moves_with_a_few_new_items():
    random = np.random.default_rng(0)
    features = np.c_[random.normal(size=(500, 4)) @ random.normal(size=(4, 4)), np.ones(500)]
    result = whitened(features, 500)
    assert_allclose((result**2).sum(1).mean(), 4, 1e-4)
    assert_allclose(
        whitened(features * [1e30, 1e-30, 5, 1, 0] + [0, 0, 70, 0, 0], 500), result, atol=1e-4
    )
    assert abs(whitened(features[:495], 495) - result[:495]).max() < 0.1
    spreads = np.linalg.eigvalsh(np.corrcoef(features[:, :4].T))
    expected = 4 * (parts := spreads / (spreads + 0.01) ** 0.7) / parts.sum()
    assert_allclose(np.linalg.eigvalsh(result.T @ result / 500)[1:], expected, 1e-3)


def test_an_item_without_features_does_not_squash_a_column_and_a_real_zero_stays():
    years = np.c_[[2020, 2024, 2022, 0]]
    assert_allclose(whitened(years, 4)[:, 0], np.array([-1, 1, 0, 0]) * 8**0.5, atol=1e-5)
    for column in np.array([1, 1, 0, 0]), np.array([1, 2, 3, 0]):
        expected = 2 * (column - column.mean()) / column.std()
        assert_allclose(whitened(np.c_[column], 4)[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": np.eye(3)}, "a row for each of the log's 30 items, got 3"),
        ({"features": np.ones((NUM_ITEMS, 2))}, "must differ between items"),
        ({"features": np.full((NUM_ITEMS, 2), np.nan)}, "`features` must be finite"),
        ({"warm_start": "nowhere"}, "nowhere does not exist"),
        ({"warm_start": __file__}, r"is no whole `\.keras` file"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        next_item.fit(log_of(walks(range(60))), **options)


def test_a_model_that_another_program_saved_is_not_replaced(tmp_path):
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(FileExistsError, match="not from an earlier run"):
        next_item.fit(log_of(walks(range(60))), tmp_path)
    assert (tmp_path / "model.keras").read_text() == "mine"
