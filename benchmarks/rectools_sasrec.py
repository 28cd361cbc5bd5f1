"""RecTools' SASRec on Amazon Beauty: python benchmarks/rectools_sasrec.py sequences.txt

It runs in a venv of its own, with `rectools[torch]`, because RecTools needs NumPy 1. It prints a
line of JSON every few epochs, for `benchmarks/next_item_plot.py`.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from pytorch_lightning import seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

SETTINGS = {
    "n_factors": 64,
    "n_blocks": 1,
    "n_heads": 1,
    "session_max_len": 20,
    "dropout_rate": 0.3,
    "loss": "sampled_softmax",
    "n_negatives": 128,
    "lr": 0.003,
}


def read(path: Path) -> pd.DataFrame:
    """`back` is 0 for a user's last item, 1 for the one before it, and so on."""
    lines = [list(map(int, line.split())) for line in path.read_text().splitlines()]
    rows = [(user, item, back) for user, *items in lines for back, item in enumerate(items[::-1])]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "back"])
    return log.assign(weight=1.0, datetime=pd.to_datetime(-log["back"], unit="s"))


def before(log: pd.DataFrame, back: int) -> Dataset:
    return Dataset.construct(log[log["back"] > back].drop(columns="back"))


def ndcg(model: SASRecModel, log: pd.DataFrame, back: int) -> float:
    held_out = log[log["back"] == back]
    lists = model.recommend(held_out["user_id"], before(log, back), k=10, filter_viewed=True)
    ranks = lists.merge(held_out, on=["user_id", "item_id"])["rank"]
    return float((1 / np.log2(1 + ranks)).sum() / len(held_out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="lines of a user and then that user's items")
    parser.add_argument("--epochs", type=int, default=24)
    parser.add_argument("--every", type=int, default=6, help="epochs between two scores")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    seed_everything(0, verbose=False)
    log, model, seconds = read(args.file), SASRecModel(**SETTINGS | args.set), 0.0
    train = before(log, 1)
    for epoch in range(args.every, args.epochs + 1, args.every):
        start = time.process_time()
        model.fit_partial(train, args.every, args.every)
        seconds += time.process_time() - start
        scores = {"validation": ndcg(model, log, 1), "test": ndcg(model, log, 0)}
        print(json.dumps({"epoch": epoch, "seconds": seconds, **scores}), flush=True)


if __name__ == "__main__":
    main()
