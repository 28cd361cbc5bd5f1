"""The whole folder that `tfrs-logq fit` writes, for a log with features.

`save` writes it as `shop`, and beside it the log, the features and the answers that it gave.
"""

import json

import numpy as np
import pandas as pd

from tests.frameworks import keras
from tests.next_item.logs import NUM_ITEMS, sku, walks
from tests.workflows.served import answered
from tfrs_logq import cli


def save(folder):
    keras.utils.set_random_seed(0)
    log, items, shop = (str(folder / name) for name in ("log.csv", "items.csv", "shop"))
    # The users are written as pandas writes a column of numbers that has a gap.
    rows = walks(range(60))
    rows.assign(user=rows["user"].str[1:] + ".0").to_csv(log, index=False)
    angles = 2 * np.pi * np.arange(NUM_ITEMS) / NUM_ITEMS
    table = {"item": map(sku, range(NUM_ITEMS)), "price": np.cos(angles), "size": np.sin(angles)}
    pd.DataFrame(table).to_csv(items, index=False)
    options = ["--features", items, "--length", "5", "--epochs", "3"]
    assert cli.main(["fit", log, "--output", shop, *options]) == 0
    answers = {"shop": answered(shop, [["003", "004"], ["zz", "020"], []])}
    (folder / "answers.json").write_text(json.dumps(answers))
