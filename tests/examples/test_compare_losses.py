"""Runs the main example as a user would."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.keras2

SCRIPT = Path(__file__).parents[2] / "examples" / "compare_losses.py"
OURS = ["LogQSoftmax", "NoPositiveSoftmax", "RefinedSoftmax", "BilateralSoftmax"]
TRAINED = ["stock TFRS", "stock TFRS, q by hand", *OURS]


def run(*arguments):
    # The script has to choose Keras 2 by itself.
    environment = {k: v for k, v in os.environ.items() if k != "TF_USE_LEGACY_KERAS"}
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def read_table(result):
    assert result.returncode == 0, result.stderr
    header, *lines = result.stdout.split("\n\n")[1].splitlines()
    columns = header.split()[1:]
    rows = [line.rsplit(maxsplit=len(columns)) for line in lines]
    return {name: dict(zip(columns, map(float, values), strict=True)) for name, *values in rows}


@pytest.fixture(scope="module")
def movielens():
    return run("--epochs", "1", "--batch-size", "512")


def test_the_table_has_every_method_and_measure(movielens):
    table = read_table(movielens)
    assert list(table) == ["most popular", *TRAINED]
    for name in TRAINED:
        assert list(table[name]) == ["recall@20", "ndcg@20", "coverage@20", "seconds"]
        assert all(value > 0 for value in table[name].values())
    assert movielens.stdout.startswith("671 users, 9,066 items, 80,003 training rows")


def test_progress_is_shown(movielens):
    for name in TRAINED:
        assert f"{name}: epoch 1/1" in movielens.stderr


def test_every_corrected_loss_beats_the_uncorrected_one_and_popularity(movielens):
    ndcg = {name: row["ndcg@20"] for name, row in read_table(movielens).items()}
    for name in TRAINED[1:]:
        assert ndcg[name] > 2 * ndcg["stock TFRS"]
        assert ndcg[name] > ndcg["most popular"]


def test_the_same_loss_gives_the_same_model_in_both_tasks(movielens):
    table = read_table(movielens)
    for metric in ("recall@20", "ndcg@20", "coverage@20"):
        by_hand = table["stock TFRS, q by hand"][metric]
        assert table["LogQSoftmax"][metric] == pytest.approx(by_hand, abs=1e-3)


def test_a_log_with_its_own_columns_and_dates_is_split_by_time(tmp_path):
    # Everyone plays 4 of 40 albums in January, and then a new one on the first of February.
    lines = ["listener;album;played"]
    for user in range(30):
        lines += [f"{user:03};a{(4 * user + k) % 40};0{k + 3}/01/2024" for k in range(4)]
        lines.append(f"{user:03};new;01/02/2024")
    path = tmp_path / "plays.csv"
    path.write_text("\n".join(lines))

    result = run(
        *("--data", path, "--user-column", "listener", "--item-column", "album"),
        *("--time-column", "played", "--time-format", "%d/%m/%Y", "--split", "time"),
        *("--epochs", "1", "--seed", "3"),
    )
    table = read_table(result)
    assert result.stdout.startswith("30 users, 41 items, 120 training rows, 30 test rows")
    assert list(table) == ["most popular", *TRAINED]
    # Under any other split, the new album would be the most popular and a sure hit.
    assert table["most popular"]["recall@20"] == 0


def test_a_file_that_cannot_be_read_gets_a_message_and_no_traceback(tmp_path):
    path = tmp_path / "plays.csv"
    path.write_text("listener,album\nann,blue\n")
    result = run("--data", path, "--user-column", "listener", "--item-column", "record")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    message = result.stderr.splitlines()[-1]
    assert message.startswith("error: ") and "record" in message and "album" in message
