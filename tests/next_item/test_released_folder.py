"""The folder that the released command wrote is the start of tomorrow's run."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests import frameworks
from tests.frameworks import keras, to_numpy
from tests.next_item.logs import NUM_ITEMS, walks
from tests.workflows import command
from tfrs_logq import cli, serving

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]

WRITER = "keras3" if hasattr(keras, "ops") else "keras2"
ARCHIVE = Path(command.__file__).parent / "fixtures" / f"command_{WRITER}.tar.xz"


def test_the_model_is_the_exports_and_a_warm_run_knows_its_rows(tmp_path, monkeypatch, capsys):
    frameworks.skip_if_older_than_the_fixtures()
    shutil.unpack_archive(ARCHIVE, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    model, served = keras.models.load_model("shop/model.keras"), serving.load("shop")
    scores, rows = model.recommender(range(NUM_ITEMS), k=4)([[3, 4]], exclude_ids=[[3, 4]])
    answer = served.recommend(["003", "004"], 4)
    assert model.item_tower.ids[to_numpy(rows)[0]].tolist() == answer.ids
    assert to_numpy(scores)[0] == pytest.approx(answer.scores, abs=1e-4)

    pd.concat([pd.read_csv("log.csv", dtype=str), walks(range(55))]).to_csv("log.csv", index=False)
    line = "fit log.csv --output shop --features items.csv --warm-start shop --epochs 5"
    keras.utils.set_random_seed(0)
    assert cli.main(line.split()) == 0
    report = capsys.readouterr().out
    assert "30 items kept, 0 new, 0 dropped" in report and "New items, 27 users" in report
    assert serving.load("shop").recommend(["003", "004"], 1).ids == ["005"]
