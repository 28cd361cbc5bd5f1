"""A command line written for a released `compare_losses.py` still means what it did.

The flags that came later reach the log.
"""

import argparse
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.usefixtures("scripts")]

DEFAULTS = {
    "epochs": 10,
    "batch_size": 2048,
    "seed": 0,
    "tune": False,
    "budget": None,
    "seeds": 1,
    "output": None,
    "data": "ml-small",
    "user_column": None,
    "item_column": None,
    "time_column": None,
    "rating_column": None,
    "time_format": None,
    "encoding": None,
    "separator": None,
    "quoting": None,
    "header": True,
    "min_rating": None,
    "min_user_rows": 1,
    "min_item_rows": 1,
    "split": "random",
    "validation": False,
}
CHANGES = {
    "": {},
    "--epochs 3 --batch-size 64 --seed 7": {"epochs": 3, "batch_size": 64, "seed": 7},
    "--tune --budget 1.5": {"tune": True, "budget": 1.5},
    "--seeds 2 --output out": {"seeds": 2, "output": Path("out")},
    "--data log.csv --encoding latin-1": {"data": "log.csv", "encoding": "latin-1"},
    "--user-column u --item-column i": {"user_column": "u", "item_column": "i"},
    "--time-column t --time-format %d/%m": {"time_column": "t", "time_format": "%d/%m"},
    "--rating-column r --min-rating 3.5": {"rating_column": "r", "min_rating": 3.5},
    "--separator ~ --quoting none": {"separator": "~", "quoting": "none"},
    "--quoting minimal --header u,i": {"quoting": "minimal", "header": ["u", "i"]},
    "--no-header --split random": {"header": False},
    "--min-user-rows 5 --min-item-rows 6": {"min_user_rows": 5, "min_item_rows": 6},
    "--split time --validation": {"split": "time", "validation": True},
    "--split last": {"split": "last"},
    "--user u --item i --spl last": {"user_column": "u", "item_column": "i", "split": "last"},
}


@pytest.mark.parametrize("arguments", CHANGES)
def test_released_flags_and_defaults_hold(arguments, tmp_path, monkeypatch):
    import compare_losses

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["compare_losses.py", *arguments.split()])
    options = vars(compare_losses.parse_options())
    assert {name: options[name] for name in DEFAULTS} == DEFAULTS | CHANGES[arguments]


LISTS = "user,items,times\nann,a b c d a,0 1 2 86400 86401\n"


@pytest.mark.parametrize(
    ("content", "arguments", "held_out"),
    [
        ("ann a b c d a\n", "--line-per-user --split last", "d"),
        ("ann a b c d a\n", "--line-per-user --split last --unit row --count 3", "cda"),
        (LISTS, "--lists --split time --test-fraction 0.5", "cd"),
        (LISTS, "--lists --split time --at 1", "bcd"),
        (LISTS, "--lists --split time --at 1.5", "cd"),
        (LISTS.replace(" ", "/"), "--lists / --split time --at 1970-01-02 --unit row", "da"),
    ],
)
def test_later_flags_reach_the_log(content, arguments, held_out, tmp_path):
    import log_options

    (tmp_path / "log.txt").write_text(content)
    log_options.add_to(parser := argparse.ArgumentParser())
    options = parser.parse_args(["--data", str(tmp_path / "log.txt"), *arguments.split()])
    train, _, test = log_options.read(options, seed=0)
    assert "".join(train.item_ids[test.pairs[:, 1]]) == held_out
