"""The command, from a CSV to served lists and on to the second day."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests import frameworks
from tests.frameworks import keras
from tests.next_item.logs import NUM_ITEMS, log_of, sku, walks
from tests.serving.test_folder import PINNED
from tfrs_logq import __version__, cli, datasets, next_item, serving
from tfrs_logq._served import folder as served
from tfrs_logq.next_item import _model, _record, _training

pytestmark = pytest.mark.both_keras

ROOT = Path(__file__).parents[2]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(line):
        try:
            status = cli.main(line.split())
        except SystemExit as stop:
            status = stop.code
        return (status, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    walks(range(60)).to_csv("log.csv")
    walks(range(3)).to_csv("tiny.csv")
    return run


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.keras2
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: command"),
        ("train log.csv", "invalid choice: 'train'"),
        ("fit log.csv", "required: --output"),
        ("fit none.csv --output shop", "none.csv"),
        ("fit tiny.csv --output shop", "too small to learn from"),
        ("fit log.csv --output shop --item-column sku", "sku"),
        ("fit log.csv --output shop --epochs 0", "`epochs` must be an integer of at least 1"),
        ("fit log.csv --output shop --plot report.doc", "`--plot` must be one of"),
        ("fit log.csv --output shop --plot log.csv/a.png", "Nothing can be written to log.csv"),
        ("fit log.csv --output shop --features tiny.csv", "tiny.csv"),
        ("fit log.csv --output shop --warm-start shop", "shop does not exist"),
        ("fit log.csv --output log.csv", "is a file"),
        ("fit log.csv --output log.csv/shop", "Nothing can be written to log.csv/shop"),
        ("recommend shop 001", "There is no shop/recommender.json"),
        ("recommend shop", "Give either"),
        ("recommend shop 001 --data log.csv", "Give either"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(command, line, message):
    status, out, err = command(line)
    assert status and not out and err.count("\n") == 1 and err.startswith("error: ")
    assert message in err and sorted(os.listdir()) == ["log.csv", "tiny.csv"]


def run_process(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment
    )


def run_script(*arguments):
    """Runs what pip makes of the entry point, and lists each import on standard error."""
    entry_point = re.search(r"tfrs-logq = (.+):(.+)", (ROOT / "setup.cfg").read_text())
    script = "import sys, {0}; sys.exit({0}.{1}())".format(*entry_point.groups())
    return run_process("-X", "importtime", "-c", script, *arguments)


@pytest.mark.keras2
def test_the_process_refuses_bad_input_before_it_imports_keras(command):
    done = run_script("fit", "tiny.csv", "--output", "shop")
    assert done.returncode == 1 and "too small" in done.stderr.splitlines()[-1]
    assert "pandas" in done.stderr and "keras" not in done.stderr


@pytest.mark.keras2
@pytest.mark.parametrize(
    ("arguments", "status", "printed"),
    [
        (["--help"], 0, "usage: tfrs-logq"),
        (["--version"], 0, __version__),
        (["fit"], 2, ""),
        (["recommend", PINNED, "a", "-k", "2"], 0, '{"ids": ["b", "c"]'),
    ],
)
def test_the_process_answers_without_keras(arguments, status, printed):
    done = run_script(*arguments)
    assert done.returncode == status and done.stdout.startswith(printed)
    assert "numpy" in done.stderr and "keras" not in done.stderr


@pytest.mark.slow
def test_the_process_trains_and_starts_warm(command):
    fit = ["fit", "log.csv", "--output", "shop", "--epochs", "1"]
    assert "Wrote shop." in run_script(*fit).stdout
    assert "Warm start:" in run_script(*fit, "--warm-start", "shop").stdout


@pytest.mark.slow
@pytest.mark.keras2
def test_the_package_runs_as_the_command():
    assert run_process("-m", "tfrs_logq", "--version").stdout == f"{__version__}\n"


def test_training_ends_with_the_best_average_after_its_patience(monkeypatch):
    layer = keras.layers.Dense(1, use_bias=False)
    model = keras.Sequential([keras.Input([1]), layer])
    scored, scores, starts = [], iter([0.1, 0.3, 0.2, 0.3]), []
    ends = iter([10, 20, 30, 40, 28])

    def run_epoch(*_):
        starts.append(layer.get_weights()[0].item())
        layer.set_weights([np.float32([[next(ends)]])])

    def score():
        scored.append(layer.get_weights()[0].item())
        return next(scores)

    model.adapt = lambda batches: None
    trainer = _training.Trainer(model, None, next_item.Settings(patience=2), 0)
    monkeypatch.setattr(trainer, "_run_epoch", run_epoch)
    trainer.train(None, 9, score)
    assert scored == pytest.approx([10, 18, 26, 34])
    # A second training goes on from the best average.
    trainer.train(None, 1)
    assert starts[1:] == pytest.approx([10, 20, 30, 18])
    assert layer.get_weights()[0].item() == pytest.approx(22)


@pytest.mark.slow
def test_two_days_of_a_shop(command, monkeypatch):
    keras.utils.set_random_seed(0)
    # "new" is in no row, and has the features of item 10. "end" is only ever a user's last item.
    angles = 2 * np.pi * np.r_[:NUM_ITEMS, 10, 20.5] / NUM_ITEMS
    table = pd.DataFrame({"item": [*map(sku, range(NUM_ITEMS)), "new", "end"]})
    table["is_gift"] = (table["item"] == "end") * 1  # Or it would be all but a twin of item 20.
    table.assign(price=1e4 * (2 + np.cos(angles)), size=np.sin(angles)).to_csv("items.csv")
    last = pd.DataFrame(
        [(f"v{u}", x, t) for u in range(8) for t, x in enumerate(["000", "015", "end"])]
    )
    day = pd.concat([walks(range(60)), last.set_axis(["user", "item", "time"], axis=1)])
    day.to_csv("log.csv")
    fit = "fit log.csv --output shop --features items.csv --epochs 5"
    status, out, err = command(f"{fit} --plot backtest.svg")
    assert status == 0 and "New items, 34 users" in out and "val_ndcg@10" in err
    ours, popular = (
        float(out.split(name)[1].split()[0]) for name in ("this model", "most popular")
    )
    assert ours > 0.8 and popular < 0.4 and "Epoch" not in out and "With repeats" not in out
    assert (
        "The model is ahead of" in out and "recent best-sellers" in Path("backtest.svg").read_text()
    )

    answer = json.loads(command("recommend shop -k 3 007 unknown 008 009")[1])
    assert answer == serving.load("shop").recommend(["007", "008", "009"], 3)._asdict()
    assert answer["ids"][0] == "010" and not answer["is_fallback"]
    # No count speaks for "new", but the tower puts it ahead of every item that has none here.
    only = ["new", "end", *map(sku, range(15, 30))]
    assert serving.load("shop").recommend(["007", "008", "009"], 1, only=only).ids == ["new"]
    assert "end" in json.loads(command("recommend shop 000 015 -k 2")[1])["ids"]
    assert "007" in json.loads(command("recommend shop 007 -k 99 --include-seen")[1])["ids"]
    lines = [
        json.loads(line) for line in command("recommend shop --data tiny.csv -k 1")[1].splitlines()
    ]
    assert [(x["user"], x["ids"]) for x in lines] == [(f"u{u}", [sku(u + 6)]) for u in range(3)]

    stranger = json.loads(command("recommend shop unknown -k 99")[1])
    assert stranger["is_fallback"] and stranger["ids"][-1] == "new"
    swapped = "recommend shop --data tiny.csv --user-column item --item-column user"
    assert command(swapped)[2].startswith("8 of 8 users have no known item")

    # A run that fails, or is stopped as late as can be, leaves the folder as it was.
    before = contents("shop")
    status, _, err = command("fit log.csv --output shop --warm-start shop")
    assert status == 1 and "had 3 columns of features, and this has 0" in err.splitlines()[-1]
    with monkeypatch.context() as patch:
        patch.setattr("tfrs_logq.models._export.tower.convert", interrupt)
        assert command(f"{fit} --epochs 1")[0] == 130
    assert contents("shop") == before

    # One more user is too little to validate on, though 69 last items could be held out.
    pd.concat([day, walks([70])]).to_csv("log.csv")
    status, out, _ = command(f"{fit} --warm-start shop --epochs 1")
    assert status == 0 and "32 items kept, 0 new, 0 dropped" in out and "Too few users" in out
    assert serving.load("shop").recommend(["003", "004"], 1).ids == ["005"]
    assert len(_record.read(Path("shop/model.keras")).pairs) == 61 * 6 + 24


@pytest.mark.keras3
def test_the_model_of_version_0_2_0_opens_whole(monkeypatch, tmp_path):
    monkeypatch.setattr(_model, "_WARM_SHARE", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "full"))
    frameworks.skip_if_older_than_the_fixtures()
    file = Path(__file__).parents[1] / "workflows" / "fixtures" / "next_item_0.2.0.keras"
    yesterday, today = log_of(walks(range(60))), log_of(walks(range(60)), walks([99], steps=2))
    pairs = _record.pair_hashes(yesterday, datasets.baskets(yesterday))
    assert set(_record.read(file).pairs) == set(pairs)
    model, ids = _model.build_from(file, today, None, next_item.Settings(), tmp_path)
    stored = [-0.34618, 0.33271, -0.27524, 0.42288, 0.35491, 0.05254, -0.62122, 0.01549]
    assert model.embed_queries([[3, 4, 5]])[0] == pytest.approx(stored, abs=2e-5)
    assert ids == (NUM_ITEMS, 0, 0) and (model.query_tower.blocks, model.query_tower.length) == (
        2,
        5,
    )


def interrupt(*_):
    raise KeyboardInterrupt


def test_a_list_for_each_user_comes_from_the_whole_history_in_time_order():
    echo = SimpleNamespace(recommend_batch=lambda histories, k, **options: histories)
    answers = dict(next_item.recommend_to_all(echo, log_of(walks(range(1500), steps=3))))
    assert answers == {f"u{u}": [[sku(u)], [sku(u + 1)], [sku(u + 2)]] for u in range(1500)}


@pytest.fixture
def pinned(command):
    """The pinned export as `shop`, which remembers how its log was read."""
    settings, files = served.read(ROOT / "tests" / "serving" / "fixtures" / "blend")
    read_with = {"item_column": "code", "separator": ":", "keep": {"event": ["buy"]}}
    served.write("shop", settings | {"metadata": {"read_with": read_with}}, files)
    Path("day.csv").write_text("user:code:event\n=1+1:a:buy\n=1+1:d:view\nbo:zz:buy\n")


@pytest.mark.keras2
@pytest.mark.usefixtures("pinned")
def test_a_mailing_list_needs_no_flags_again_and_holds_no_formula(command):
    Path("stock.txt").write_text("\ufeffsku\r\nb\r\n c\r\n\r\nd,\r\n", "utf-8")
    Path("gone.txt").write_text("c")
    line = "recommend shop --data day.csv --only stock.txt --exclude gone.txt --csv"
    assert command(line)[1].splitlines() == [
        "user,rank,item,score",
        "bo,1,d,0.5",
        "bo,2,b,0.125",
        "'=1+1,1,d,3",
        "'=1+1,2,b,0.5",
    ]
    assert command(f"{line} --keep event=buy,view")[1].splitlines()[3:] == ["'=1+1,1,b,0"]
    status, _, err = command("recommend shop --data tiny.csv")
    assert status == 1 and "remembers" in err
    assert command("recommend shop --data tiny.csv --forget")[0] == 0


@pytest.mark.keras2
@pytest.mark.usefixtures("pinned")
@pytest.mark.parametrize(
    ("content", "message"), [("b,3\n", "one id on each line"), ("b;3\n", "names no item")]
)
def test_a_file_of_ids_that_is_a_table_is_refused(command, content, message):
    Path("stock.txt").write_text(content)
    status, out, err = command("recommend shop a --only stock.txt")
    assert status == 1 and not out and message in err


@pytest.mark.keras2
def test_ids_that_can_be_read_once_hold_for_every_user():
    shop = serving.load(ROOT / "tests" / "serving" / "fixtures" / "blend")
    log = log_of(walks(range(1500), steps=1).assign(item="a"))
    answers = next_item.recommend_to_all(shop, log, exclude=iter("d"), only=iter("cd"))
    assert {tuple(answer.ids) for _, answer in answers} == {("c",)}
