"""What the recipe reports and serves, on logs with baskets, repeats and bots."""

import logging

import numpy as np
import pandas as pd
import pytest

from tests.frameworks import keras
from tests.next_item.logs import log_of, walks
from tfrs_logq import counting, datasets, next_item, serving
from tfrs_logq.next_item import _report

pytestmark = [pytest.mark.both_keras, pytest.mark.slow]

QUICK = next_item.Settings(epochs=2, width=16, length=6)


def orders(items):
    """From [users, baskets, lines] item numbers."""
    users, times, _ = np.indices(items.shape).reshape(3, -1)
    return pd.DataFrame({"user": users, "item": items.ravel(), "time": times})


def fit(rows, folder=None, **options):
    keras.utils.set_random_seed(0)
    return next_item.fit(datasets.load(rows), folder, settings=QUICK, verbose=0, **options)


def test_the_report_scores_the_served_lists_and_counts_repeats(tmp_path, monkeypatch):
    random, compare, checked = np.random.default_rng(0), _report.compare, []
    # Two lines of each order are the user's favourites, and the third is anything.
    items = random.integers(150, size=(120, 5, 3))
    items[:, :, :2] = items[:, :1, :2]
    bot = pd.DataFrame({"user": 999, "item": np.arange(300) % 3 + 150, "time": np.arange(300) / 75})

    def compare_and_serve(model, blend, kind, cases, is_known, earlier):
        ids, scores = model.item_tower.ids, []
        recommender = model.recommender(range(len(ids)), counts=blend.counts.users)
        recommender.export(tmp_path / kind, format="onnx", blend=blend)
        shop = serving.load(tmp_path / kind)
        for (seen, ages), target in cases:
            history = [random.permutation(ids[seen[ages == age]]) for age in range(ages[0], -1, -1)]
            listed = shop.recommend(history, exclude_seen=kind == "new_items", only=ids[is_known])
            gains = 1 / np.log2(np.arange(10) + 2)
            scores.append(np.isin(listed.ids, ids[target]) @ gains / gains[: len(target)].sum())
        part = compare(model, blend, kind, cases, is_known, earlier)
        assert part.scores["this model"].ndcg == pytest.approx(np.mean(scores))
        checked.append(kind)
        return part

    monkeypatch.setattr(_report, "compare", compare_and_serve)
    trained = fit(pd.concat([orders(items), bot]), tmp_path / "shop")
    new, repeats = trained.report.new_items, trained.report.with_repeats
    assert checked == ["new_items", "with_repeats"] and repeats.rival == "own favourites"
    assert repeats.scores["this model"].low > 0.7 > 0.1 > new.scores["this model"].ndcg
    assert trained.scores["ndcg@10"] == new.scores["this model"].ndcg
    assert not {"150", "151", "152"} & set(serving.load(tmp_path / "shop").recommend([]).ids)


def test_independent_kits_score_about_chance_and_the_order_of_lines_changes_nothing(tmp_path):
    kits = np.random.default_rng(0).integers(100, size=(200, 4, 1))
    rows, lists = orders(4 * kits + np.arange(4)), []
    for name, each in ("sorted", rows), ("shuffled", rows.sample(frac=1, random_state=0)):
        assert fit(each, tmp_path / name).scores["ndcg@10"] < 0.08
        answers = next_item.recommend_to_all(serving.load(tmp_path / name), datasets.load(each))
        lists.append({user: answer.ids for user, answer in answers})
    assert lists[0] == lists[1]


def test_a_warm_run_with_few_users_moves_the_weights_by_their_share(tmp_path, monkeypatch):
    choices = iter([counting.Weights(1, follows=3), counting.Weights(1, popular=1)])
    monkeypatch.setattr(counting, "choose_weights", lambda *_, **__: next(choices))
    assert fit(walks(range(60)), tmp_path).blend.new_items == pytest.approx((1, 0, 0, 3, 0, 0, 0))
    today = fit(walks(range(60), steps=7), warm_start=tmp_path)
    with pytest.raises(ValueError, match=r"no new row, and ends before.*--force"):
        fit(walks(range(60), steps=5), tmp_path, warm_start=tmp_path)
    assert "about level with the earlier run" in str(today.report)
    # 60 of 500 users: 0.88 * (1/4, 0, 3/4) + 0.12 * (1/2, 1/2, 0), over the tower's 0.28.
    assert today.blend.new_items == pytest.approx((1, 0.06 / 0.28, 0, 0.66 / 0.28, 0, 0, 0))
    assert today.num_held_out == 30


def test_a_warm_run_that_is_clearly_worse_is_refused(tmp_path):
    fit(walks(range(90)), tmp_path)
    before = (tmp_path / "recommender.json").read_text()
    # A broken export: the old rows have their times shuffled, and the new ones are right.
    old, times = walks(range(90)), np.random.default_rng(0).random((90, 6)).argsort().ravel()
    junk = old.assign(item=np.random.default_rng(0).permutation(old["item"]), time=times - 9)
    today = pd.concat([junk, walks(range(90), steps=7).query("time >= 5")])
    with pytest.raises(ValueError, match=r"and the earlier one 1\.0000.*stays as it is.*--force"):
        fit(today, tmp_path, warm_start=tmp_path)
    assert (tmp_path / "recommender.json").read_text() == before
    fit(today, tmp_path, warm_start=tmp_path, force=True)
    assert (tmp_path / "previous" / "recommender.json").read_text() == before


@pytest.mark.backends("jax")
def test_jax_compiles_no_step_for_the_last_epochs(caplog):
    import jax

    log = log_of(walks(range(100), steps=3), walks(range(100, 160), steps=12))
    settings = next_item.Settings(epochs=2, width=16, length=12)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        next_item.fit(log, settings=settings, verbose=0)
    steps = [x for x in caplog.messages if x.startswith("Compiling") and "train_step" in x]
    assert len(steps) == 2  # One for each length.
