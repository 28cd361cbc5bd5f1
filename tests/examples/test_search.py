"""The search's rules, on a stand-in trainer whose steps take one second of a made-up clock."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

pytestmark = [pytest.mark.usefixtures("scripts")]

SIZE = 50
# User u trains on item u, and has u + 1 for validation and u + 2 for the test.
TRAIN, VALIDATION, TEST, OTHER = (
    np.stack([np.arange(SIZE), (np.arange(SIZE) + shift) % SIZE], axis=1) for shift in range(4)
)


@pytest.fixture
def world(monkeypatch, tmp_path):
    from tuning import contest, methods, space, trainer

    world = SimpleNamespace(now=0.0, runs=[], interrupt_at=None, embeddings=None)

    class StandIn:
        """Validation likes a temperature of 0.3, the test dislikes it, and 0.9 diverges."""

        def __init__(self, pairs, sizes):
            self.pairs, self.sizes = pairs, sizes

        def fit(self, method, settings, seed, watch):
            run = SimpleNamespace(settings=settings, pairs=self.pairs, seed=seed, steps=0)
            world.runs.append(run)
            self.temperature = settings.temperature
            world.now += 100  # Tracing.
            if len(world.runs) == world.interrupt_at:
                raise KeyboardInterrupt
            for run.steps in range(1, settings.epochs + 1):
                world.now += 1
                watch(run.steps / settings.epochs)

        def embeddings(self):
            suits_validation = np.arange(SIZE) < round(SIZE * (1 - abs(self.temperature - 0.3) * 2))
            users = np.eye(SIZE)[np.where(suits_validation, VALIDATION[:, 1], TEST[:, 1])]
            users *= np.nan if self.temperature == 0.9 else 1
            return world.embeddings or (users, np.eye(SIZE))

    def run(starts, budget, folder="a", draws=((TRAIN, VALIDATION, TEST),), seeds=(0,), **options):
        starts = [replace(methods.Settings(epochs=8), **start) for start in starts]
        entry = contest.Contest(
            starts=dict.fromkeys(methods.METHODS[: options.pop("count", 1)], starts),
            baselines=options.pop("baselines", []),
            space=space.Space(),
            sizes=trainer.Sizes(SIZE, SIZE, options.pop("batch_size", 4)),
            budget=budget,
            refits=options.pop("refits", False),
            searched_draws=options.pop("searched_draws", 1),
            clock=lambda: world.now,
        )
        rows = [contest.Rows(*draw) for draw in draws]
        world.outcome = entry.run(rows, seeds, tmp_path / folder, **options)
        return world.outcome.results[1:]

    monkeypatch.setattr(contest, "Trainer", StandIn)
    world.run = run
    return world


def at(*temperatures):
    return [{"temperature": value} for value in temperatures]


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


def test_validation_alone_chooses_and_each_model_meets_the_test_once(world, monkeypatch):
    from tfrs_logq import evaluation

    seen, real = [], evaluation.per_query

    def spy(users, items, relevant, *rest, **options):
        seen.append(relevant is TEST)
        return real(users, items, relevant, *rest, **options)

    monkeypatch.setattr(evaluation, "per_query", spy)
    results = world.run(at(0.5, 0.3, 0.4), budget=21, count=2, seeds=(0, 1))
    assert [result.settings["temperature"] for result in results] == [0.3, 0.3]
    assert results[0].over_seeds("ndcg@20").mean == 0
    # Popularity, and two seeds of two methods, after all the trials.
    assert sum(seen) == 5 and all(seen[-5:])


def test_every_method_gets_the_budget_and_starts_no_trial_that_cannot_end(world):
    for result in world.run(at(0.5, 0.4, 0.3), budget=20, count=2):
        assert result.settings["temperature"] == 0.4
        assert (result.settings["complete_trials"], result.settings["pruned_trials"]) == (2, 0)
        assert result.settings["search_seconds"] == 14


def test_collapsed_and_slow_trials_are_cut_short(world):
    starts = [*at(0.9, 0.4, 0.7), {"temperature": 0.3, "epochs": 30}, *at(0.35)]
    (result,) = world.run(starts, budget=25)
    assert [run.steps for run in world.runs] == [2, 8, 2, 9, 8]
    assert result.settings["temperature"] == 0.35


def test_three_slow_trials_in_a_row_end_the_search(world):
    slow = [{"temperature": value, "epochs": 30} for value in (0.3, 0.31, 0.32)]
    world.run([*at(0.4), *slow, *at(0.35)], budget=60)
    assert [run.steps for run in world.runs] == [8, 9, 9, 9]


def test_a_search_in_which_all_diverges_says_so(world):
    with pytest.raises(ValueError, match="every trial of stock TFRS diverged"):
        world.run(at(0.9), budget=1)


@pytest.mark.parametrize(("liked", "popularity"), [(0, 0.2), (1, -0.2)])
def test_the_dial_is_chosen_without_training_again_and_is_served(world, liked, popularity):
    # Item 0 is the hit, and item 1 has no rows. The model puts the liked one second, by a little.
    train = np.array([[user, item] for user in range(1, SIZE) for item in (0, user)])[2:]
    scores = np.full((SIZE, 1), -9.0)
    scores[:2, 0], scores[liked] = 1.0, 0.99
    world.embeddings, held_out = (np.ones((SIZE, 1)), scores), np.array([[0, liked]])
    (result,) = world.run(at(0.3), budget=7, draws=[(train, held_out, held_out)])
    assert (result.settings["popularity"], len(world.runs)) == (popularity, 1)
    assert result.over_seeds("ndcg@20").mean == 1


def test_the_width_is_searched(world):
    world.run(at(0.4), budget=100)
    assert len({run.settings.width for run in world.runs}) > 1


def test_a_baseline_is_tuned_once_on_validation_and_can_lead(world):
    from tuning.baselines import Baseline
    from tuning.climbing import Axis
    from tuning.rankers import Run

    tried = []

    def fit(seen, share):
        tried.append(share)
        liked = np.where(np.arange(SIZE) < SIZE * (1 - abs(share - 3) / 4), 1, 2)
        return Run(np.eye(SIZE)[(np.arange(SIZE) + liked) % SIZE], np.eye(SIZE))

    baseline = Baseline("rule", fit, [Axis("share", range(7), 1)])
    for _ in range(2):
        rule, _ = world.run(at(0.4), budget=7, baselines=[baseline])
    assert tried == [1, 2, 3, 4, 3, 3]
    assert rule.settings == {"share": 3, "validation_ndcg@20": 1} and world.outcome.leader is rule


@pytest.mark.parametrize(("searched_draws", "score"), [(1, 0.8), (2, 0.4)])
def test_each_draw_has_its_own_model_and_only_the_searched_ones_choose(
    world, searched_draws, score
):
    draws = [(TRAIN, VALIDATION, TEST), (TRAIN[::-1], OTHER, TEST)]
    (result,) = world.run(at(0.4), budget=7, draws=draws, searched_draws=searched_draws)
    assert [(run.pairs[0, 0], run.seed) for run in world.runs] == [(0, 0), (SIZE - 1, 1)]
    assert result.settings["validation_ndcg@20"] == pytest.approx(score)
    assert result.scores["ndcg@20"].shape == (2, SIZE)


@pytest.mark.parametrize(("trial", "is_cut"), [(2, False), (4, True)])
def test_an_interrupted_search_ends_as_an_unbroken_one(world, tmp_path, trial, is_cut):
    (unbroken,) = world.run(at(0.5, 0.4), budget=60, folder="unbroken")
    tried, world.runs, world.interrupt_at = [run.settings for run in world.runs], [], trial
    with pytest.raises(KeyboardInterrupt):
        world.run(at(0.5, 0.4), budget=60)
    if is_cut:  # As by a command that died while it wrote: half a record, and the lock.
        log = tmp_path / "a" / "trials.log"
        log.write_bytes(log.read_bytes()[:-20])
        log.with_suffix(".log.lock").symlink_to(log)
    (resumed,) = world.run(at(0.5, 0.4), budget=60)
    assert [run.settings for run in world.runs] == tried[:trial] + tried[trial - 1 :]
    assert resumed.settings == unbroken.settings

    world.runs = []
    world.run(at(0.5, 0.4), budget=60)
    assert world.runs == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"draws": [(TRAIN[1:], VALIDATION, TEST)]}, "the data's checksum"),
        ({"draws": [(TRAIN, TEST, VALIDATION)]}, "the data's checksum"),
        ({"budget": 8}, "--budget was 7 and is now 8"),
        ({"seeds": (1,)}, "--seed was 0 and is now 1"),
        ({"batch_size": 5}, "pairs_per_batch=4.*pairs_per_batch=5"),
        ({"starts": at(0.5)}, "the methods' checksum"),
    ],
)
def test_other_data_or_settings_are_refused_and_change_nothing(world, tmp_path, change, message):
    first = {"starts": at(0.4), "budget": 7}
    world.run(**first)
    before = contents(tmp_path / "a")
    with pytest.raises(ValueError, match=message):
        world.run(**first | change)
    assert contents(tmp_path / "a") == before


def test_a_search_in_the_first_format_is_refused_and_left_as_it_was(world, tmp_path):
    folder = tmp_path / "a"
    folder.mkdir()
    (folder / "identity.json").write_text(json.dumps({"--budget": "7", "--seed": "0"}))
    (folder / "trials.log").write_text('{"op_code":0,')
    before = contents(folder)
    with pytest.raises(ValueError, match=r"another version of this script.*another --output"):
        world.run(at(0.4), budget=7)
    assert contents(folder) == before


def test_a_refit_takes_in_the_validation_rows_unless_they_are_what_is_scored(world):
    (spared,) = world.run(at(0.4), budget=7, refits=True, spares_test=True)
    assert spared.over_seeds("ndcg@20").mean == pytest.approx(0.8)
    (tested,) = world.run(at(0.4), budget=7, refits=True)
    assert tested.over_seeds("ndcg@20").mean == pytest.approx(0.2)
    assert [len(run.pairs) for run in world.runs] == [SIZE, 2 * SIZE]
