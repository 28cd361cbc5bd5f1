"""Which baskets are held out, and which are trained on."""

import numpy as np
import pandas as pd
import pytest

from tests.next_item.logs import log_of, sku, walks
from tfrs_logq import datasets, next_item
from tfrs_logq.next_item import _backtest, _record, _windows

pytestmark = pytest.mark.keras2


def hold_out(log, earlier=_record.NOTHING_LEARNT):
    baskets = datasets.baskets(log)
    is_unlearnt, _ = earlier.unlearnt(log, baskets)
    return baskets, _backtest.hold_out(baskets, is_unlearnt, False, 0)


def learnt(log):
    baskets = datasets.baskets(log)
    return _record.NOTHING_LEARNT.after(baskets, _record.pair_hashes(log, baskets), {})


def asked(log, backtest):
    """Each case as the ids of its history, and then of its target."""
    cases = backtest.choosing + backtest.reported
    return sorted(tuple(log.item_ids[np.r_[case.history.items, case.target]]) for case in cases)


def walk(user, steps):
    return tuple(sku(user + step) for step in range(steps))


def test_a_returning_user_is_asked_for_the_first_basket_after_the_cut_and_a_new_one_for_the_last():
    newcomers = walks(range(600, 610), steps=3).assign(time=lambda rows: rows["time"] + 18)
    log = log_of(walks(range(600), steps=20), newcomers)
    baskets, backtest = hold_out(log)
    assert backtest.cut == 18 and (backtest.is_trained == (baskets.times < 18)).all()
    expected = [walk(user, 19) for user in range(600)] + [walk(user, 3) for user in range(10)]
    assert asked(log, backtest) == sorted(expected)
    assert len(backtest.choosing) == len(backtest.reported)


def test_with_few_users_the_last_baskets_are_held_out_whole():
    extra = walks(range(60)).query("time == 5").assign(item="gift")
    baskets, backtest = hold_out(log := log_of(walks(range(60)), extra))
    assert backtest.cut is None and (backtest.is_trained == (baskets.times < 5)).all()
    assert {len(case.target) for case in backtest.reported} == {2}
    assert log.item_ids[~backtest.is_known].tolist() == ["gift"]
    assert hold_out(log_of(walks(range(49))))[1] is None


def test_nothing_is_held_out_if_that_leaves_no_next_basket_to_learn():
    assert hold_out(log_of(walks(range(600), steps=2)))[1] is None


def test_a_warm_run_is_asked_only_for_baskets_after_yesterdays_latest_time():
    earlier = learnt(log_of(walks(range(600), steps=29)))
    baskets, backtest = hold_out(log := log_of(walks(range(600), steps=30)), earlier)
    assert backtest.cut == 29 and asked(log, backtest) == sorted(walk(u, 30) for u in range(600))
    log = log_of(walks(range(60), steps=30), walks(range(60, 600), steps=29))
    baskets, backtest = hold_out(log, earlier)
    assert asked(log, backtest) == sorted(walk(user, 30) for user in range(60))
    assert (backtest.is_trained == (baskets.times < 29)).all()


def test_with_no_time_on_record_it_is_asked_only_for_new_pairs_however_they_are_numbered():
    earlier = learnt(log_of(walks(range(20, 120))))._replace(latest_time=None)
    today = log_of(walks(range(20, 60), steps=7), walks(range(60, 120)), walks(range(10)))
    expected = [walk(user, 7) for user in range(20, 60)] + [walk(user, 6) for user in range(10)]
    assert asked(today, hold_out(today, earlier)[1]) == sorted(expected)
    assert hold_out(log_of(walks(range(20, 169))), earlier)[1] is None
    assert hold_out(today, _record.Record(None))[1] is None


def test_a_date_in_the_far_future_does_not_end_the_backtests():
    earlier = learnt(log_of(walks(range(60)), walks([99], steps=1).assign(time=10**9)))
    log = log_of(walks(range(60), steps=7))
    assert asked(log, hold_out(log, earlier)[1]) == sorted(walk(user, 7) for user in range(60))
    assert not earlier.unlearnt(log, datasets.baskets(log))[1]


def test_a_bot_does_not_move_the_cut():
    bot = pd.DataFrame({"user": "bot", "item": "000", "time": 20 + np.arange(5000)})
    assert hold_out(log_of(walks(range(600), steps=20), bot))[1].cut == 18


def test_pairs_that_a_release_hashed_with_a_decimal_point_count_as_learnt():
    rows = walks(range(60)).assign(user=lambda rows: rows["user"].str[1:])
    log = log_of(rows)
    pairs = _record.pair_hashes(log, datasets.baskets(log), lambda user: user + ".0")
    assert hold_out(log, _record.Record(np.sort(pairs)))[1] is None


def test_each_lines_target_is_any_item_of_the_next_basket_and_never_a_held_out_one():
    rows = pd.DataFrame({"user": "a", "item": [*"abcdefg"], "time": [0, 0, 1, 1, 2, 3, 3]})
    baskets, random, found = datasets.baskets(log_of(rows)), np.random.default_rng(0), set()
    for _ in range(40):
        x, y = _windows.draw(baskets, 3, baskets.times < 3, random)
        assert (x == 7).tolist() == [[False, False, True], [False] * 3]
        found |= set(zip(x.ravel().tolist(), y.ravel().tolist(), strict=True))
    assert found == {(0, 2), (0, 3), (1, 2), (1, 3), (2, 4), (3, 4), (4, 7), (7, 7)}


def test_times_that_give_hardly_anyone_a_second_basket_are_refused():
    with pytest.raises(ValueError, match=r'Only 0 users .* time_column=""'):
        next_item.fit(log_of(walks(range(60)).assign(time=7)))
