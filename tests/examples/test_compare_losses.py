"""Runs the main example as a user would."""

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.mark.slow
def test_the_table_has_every_method_and_measure(movielens):
    table = read_table(movielens)
    assert list(table) == ["most popular", *TRAINED]
    for name in TRAINED:
        assert list(table[name]) == ["recall@20", "ndcg@20", "coverage@20", "seconds"]
        assert all(value > 0 for value in table[name].values())
    assert movielens.stdout.startswith("671 users, 9,066 items, 80,003 training rows")


@pytest.mark.slow
def test_the_dial_trades_coverage_and_passes_through_the_tables_model(movielens):
    rows = (line.split() for line in movielens.stdout.split("\n\n")[-1].splitlines()[1:])
    curve = {name: [float(value) for value in values] for name, *values in rows}
    at_zero = curve["ndcg@20"][curve["popularity"].index(0)]
    assert at_zero == read_table(movielens)["LogQSoftmax"]["ndcg@20"]
    assert curve["coverage@20"][0] > 1.5 * curve["coverage@20"][-1]


@pytest.mark.slow
def test_progress_is_shown(movielens):
    for name in TRAINED:
        assert f"{name}: epoch 1/1" in movielens.stderr


@pytest.mark.slow
def test_nothing_warns(movielens):
    assert "UserWarning" not in movielens.stderr


@pytest.mark.slow
def test_every_corrected_loss_beats_the_uncorrected_one_and_popularity(movielens):
    ndcg = {name: row["ndcg@20"] for name, row in read_table(movielens).items()}
    for name in TRAINED[1:]:
        assert ndcg[name] > 2 * ndcg["stock TFRS"]
        assert ndcg[name] > ndcg["most popular"]


@pytest.mark.slow
def test_the_same_loss_gives_the_same_model_in_both_tasks(movielens):
    table = read_table(movielens)
    for metric in ("recall@20", "ndcg@20", "coverage@20"):
        by_hand = table["stock TFRS, q by hand"][metric]
        assert table["LogQSoftmax"][metric] == pytest.approx(by_hand, abs=1e-3)


@pytest.mark.slow
def test_a_log_with_its_own_columns_and_dates_is_split_by_time(tmp_path):
    # Everyone plays 4 of 40 albums in January, and then a new one on the first of February.
    lines = ["listener;album;played"]
    for user in range(30):
        lines += [f"{user:03};a{(4 * user + k) % 40};0{k + 3}/01/2024" for k in range(4)]
        lines.append(f"{user:03};new;01/02/2024")
    # Two newcomers play popular albums that day, and eight more rows keep it at a fifth of all.
    lines += ["zoé;a4;01/02/2024", "léa;a5;01/02/2024"]
    lines += [f"000;a{album};09/01/2024" for album in range(4, 12)]
    path = tmp_path / "plays.csv"
    path.write_text("\n".join(lines), encoding="latin-1")

    result = run(
        *("--data", path, "--user-column", "listener", "--item-column", "album"),
        *("--time-column", "played", "--time-format", "%d/%m/%Y", "--split", "time"),
        *("--epochs", "1", "--seed", "3", "--encoding", "latin-1"),
    )
    table = read_table(result)
    assert result.stdout.splitlines()[:2] == [
        "32 users, 41 items, 128 training rows, 32 test rows",
        "Left out of the test scores: 2 users with no training row, and their 2 rows",
    ]
    assert list(table) == ["most popular", *TRAINED]
    # Under any other split, the new album would be the most popular and a sure hit.
    # The newcomers' albums would be hits too, had they been scored.
    assert table["most popular"]["recall@20"] == 0


@pytest.mark.slow
def test_a_file_that_cannot_be_read_gets_a_message_and_no_traceback(tmp_path):
    path = tmp_path / "plays.csv"
    path.write_text("listener,album\nann,blue\n")
    result = run("--data", path, "--user-column", "listener", "--item-column", "record")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    message = result.stderr.splitlines()[-1]
    assert message.startswith("error: ") and "record" in message and "album" in message


@pytest.fixture
def read_log(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    log_options = importlib.import_module("log_options")

    def write_and_read(content, *arguments):
        (tmp_path / "log.txt").write_text(content)
        parser = argparse.ArgumentParser()
        log_options.add_to(parser)
        options = parser.parse_args(["--data", str(tmp_path / "log.txt"), *arguments])
        return log_options.read(options, seed=0)

    return write_and_read


@pytest.mark.parametrize(
    "columns",
    [
        ["--header", "user,item,liked,time,note", "--rating-column", "liked"],
        ["--no-header", "--rating-column", "2", "--time-column", "3"],
    ],
)
def test_every_option_reaches_the_log(read_log, columns, capsys):
    rows = [f'{user}~{item}~1~{time}~"' for user in "ab" for time, item in enumerate("wxyz")]
    rows += ["a~low~0~9~", "b~low~0~9~", "a~rare~1~9~", "once~w~1~9~"]
    train, validation, test = read_log(
        "\n".join(rows),
        *(*columns, "--separator", "~", "--quoting", "none", "--min-rating", "1"),
        *("--min-user-rows", "2", "--min-item-rows", "2", "--split", "last", "--validation"),
    )
    assert train.item_ids[validation.pairs[:, 1]].tolist() == ["y", "y"]
    assert train.item_ids[test.pairs[:, 1]].tolist() == ["z", "z"]
    sizes = "2 users, 4 items, 4 training rows, 2 validation rows, 2 test rows\n"
    assert capsys.readouterr().out == sizes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split", "time"], "no user in the test part has a training row"),
        (["--rating-column", "stars"], "without --min-rating"),
    ],
)
def test_options_that_cannot_give_a_score_are_refused(read_log, arguments, message):
    content = "user,item,stars,time\n" + "".join(f"{row},x,1,{row}\n" for row in range(5))
    with pytest.raises(SystemExit, match=message):
        read_log(content, *arguments)
