"""The noise marks, the files of --output, and the options' guards."""

import csv
import json
import sys

import numpy as np
import pytest
from scipy import stats

from tfrs_logq import datasets

pytestmark = [pytest.mark.usefixtures("scripts")]


def result(name, values):
    from tuning.scores import METRICS, Result

    return Result(name, dict.fromkeys(METRICS, np.array(values)), None, 1.0, {})


@pytest.mark.parametrize(
    ("values", "is_noise"),
    [
        ([[0.30, 0.31, 0.32], [0.31, 0.32, 0.33]], False),
        ([[0.1, 0.7, 0.4], [0.1, 0.7, 0.41]], True),  # The users disagree.
        ([[0.10, 0.11, 0.12], [0.50, 0.51, 0.52]], True),  # The seeds do.
        ([[0.30, 0.31, 0.32]], False),
    ],
)
def test_a_gap_is_noise_if_users_or_seeds_disagree(values, is_noise):
    from tuning import scores

    other, leader = result("other", values), result("best", np.full(np.shape(values), 0.5))
    expected = stats.ttest_1samp(np.mean(values, axis=0) - 0.5, 0).confidence_interval()
    assert scores.gap(other, leader).over_users[1:] == pytest.approx(expected)
    line = scores.table([other, leader], leader).splitlines()[1]
    assert line.endswith("within noise") == is_noise
    if len(values) > 1:
        low, high = stats.ttest_1samp(np.mean(values, axis=1), 0).confidence_interval()
        assert f"{np.mean(values):.4f} +- {(high - low) / 2:.4f}" in line


def test_one_user_proves_nothing():
    from tuning import scores

    assert scores.gap(result("other", [[0.0]]), result("best", [[1.0]])).is_noise


def test_the_dial_that_is_served_is_the_one_that_is_plotted():
    from tuning import dial, rankers, scores

    random = np.random.default_rng(0)
    run = rankers.Run(random.normal(size=(9, 3)), random.normal(size=(80, 3)))
    train = np.argwhere(random.random((9, 80)) < np.linspace(0.6, 0, 80))
    relevant = np.array([[user, 79 - user] for user in range(9)])
    entry = scores.Entry(run, relevant, train)
    results = [scores.scored(name, [entry], {"temperature": 0.7}) for name in ("ours", "EASE")]
    figure = dial.plot(dial.curve(results[0], relevant, train), results)
    line, landmark = (line.get_xydata() for line in figure.axes[0].lines)
    served = [run.dialled(w, 0.7, train).per_user(relevant, train) for w in dial.WEIGHTS]
    expected = [[one[key].mean() for key in ("coverage@20", "ndcg@20")] for one in served]
    np.testing.assert_allclose(line, expected)
    np.testing.assert_allclose(landmark, line[[dial.WEIGHTS.index(0)]])
    assert line[0, 1] > line[-1, 1]  # The relevant items are the rare ones.


def test_top_items_are_unseen_and_their_ids_stay_text(tmp_path):
    from tuning import files
    from tuning.rankers import Run

    ids = ["007", "=1+1", "+1", "-1", "@A1", "MAR1", "1e5", "'x", 'zoé,"a"\r\n=2', "seen"]
    names = np.array(ids, object)
    log = datasets.Interactions(np.array([[1, 9]]), names[:2], names, titles="=" + names)
    run = Run(np.ones((2, 1)), -np.arange(10.0)[:, None], 0)
    files.write_recommendations(tmp_path, run, log, users=np.array([1]), seen=log.pairs)

    exact = json.loads((tmp_path / "recommendations.jsonl").read_text())
    assert exact == {"user": "=1+1", "items": ids[:9]}
    with (tmp_path / "recommendations.csv").open(newline="", encoding="utf-8-sig") as file:
        rows = [(r["user"], r["rank"], r["item"], r["title"]) for r in csv.DictReader(file)]
    assert rows == [("'=1+1", str(n + 1), f"'{id}", f"'={id}") for n, id in enumerate(ids[:9])]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--tune --epochs 3", "leave --epochs out"),
        ("--budget 3", "without --tune"),
        ("--tune --budget nan", "positive number of seconds"),
        ("--tune --budget 0", "positive number of seconds"),
        ("--seeds 0", "positive integer"),
        ("--output file", "must be a folder"),
        ("--output tuned", "holds a search"),
    ],
)
def test_bad_options_are_refused_at_once(arguments, message, tmp_path, monkeypatch, capsys):
    import compare_losses

    (tmp_path / "file").touch()
    (tmp_path / "tuned" / "search").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["compare_losses.py", *arguments.split()])
    with pytest.raises(SystemExit):
        compare_losses.parse_options()
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("arguments", ["--tune --budget 0.001", "--epochs 1"])
def test_a_log_goes_in_and_every_file_comes_out(arguments, tmp_path, monkeypatch, capsys):
    import compare_losses
    from tuning import command

    # Each method costs seconds of tracing, so one stands for all.
    name, contenders = "LogQSoftmax", compare_losses.contenders
    monkeypatch.setattr(command, "METHODS", command.METHODS[2:3])
    monkeypatch.setattr(compare_losses, "contenders", lambda n: {name: contenders(n)[name]})
    seen = {f"{user:03}": {f"={user % 4 * 10 + k}" for k in range(10)} for user in range(40)}
    rows = [f"{user},{item}" for user, items in seen.items() for item in sorted(items)]
    (tmp_path / "log.csv").write_text("\n".join(["user,item", *rows]))
    monkeypatch.chdir(tmp_path)
    line = f"compare_losses.py --data log.csv --seeds 2 --output out {arguments}"
    monkeypatch.setattr(sys, "argv", line.split())
    compare_losses.main()

    printed, out = capsys.readouterr().out, tmp_path / "out"
    *others, trained = table = list(csv.DictReader((out / "table.csv").read_text().splitlines()))
    assert [row["method"] for row in others] == ["most popular", *["EASE"] * ("tune" in arguments)]
    (leader,) = (row["method"] for row in table if row["verdict"] == "leader")
    assert leader == ("EASE" if "tune" in arguments else name)
    assert float(trained["ndcg@20 low"]) < float(trained["ndcg@20"])
    assert f"{float(trained['ndcg@20']):.4f} +- " in printed and "on the test part" in printed
    settings = json.loads((out / "settings.json").read_text())
    assert (settings["leader"], settings["methods"][name]["temperature"]) == (leader, 0.2)
    for picture in "comparison.png", "dial.png":
        assert (out / picture).read_bytes().startswith(b"\x89PNG")
    lists = [json.loads(line) for line in (out / "recommendations.jsonl").read_text().splitlines()]
    assert [one["user"] for one in lists] == list(seen)
    assert all(len(set(one["items"]) - seen[one["user"]]) == 20 for one in lists)
