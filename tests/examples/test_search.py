"""The search's rules, on a stand-in trainer whose steps take one second of a made-up clock."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

pytestmark = [pytest.mark.usefixtures("scripts")]

SIZE = 50
# User u trains on item u, and has u + 1 for validation and u + 2 for the test.
TRAIN, VALIDATION, TEST = (
    np.stack([np.arange(SIZE), (np.arange(SIZE) + shift) % SIZE], axis=1) for shift in range(3)
)


@pytest.fixture
def world(monkeypatch, tmp_path):
    from tuning import contest, methods, search, space, trainer

    world = SimpleNamespace(now=0.0, runs=[], interrupt_at=None)

    class StandIn(trainer.Trainer):
        """Validation likes a temperature of 0.3, the test dislikes it, and 0.9 diverges."""

        def __init__(self, pairs, sizes):
            self.pairs = pairs

        def steps(self, method, settings, seed):
            world.runs.append(SimpleNamespace(settings=settings, rows=len(self.pairs), steps=0))
            self.temperature = settings.temperature
            world.now += 100  # Tracing.
            for step in range(settings.epochs):
                if len(world.runs) == world.interrupt_at and step == 0:
                    raise KeyboardInterrupt
                world.now += 1
                world.runs[-1].steps += 1
                yield (step + 1) / settings.epochs

        def embeddings(self):
            suits_validation = np.arange(SIZE) < round(SIZE * (1 - abs(self.temperature - 0.3) * 2))
            users = np.eye(SIZE)[np.where(suits_validation, VALIDATION[:, 1], TEST[:, 1])]
            return users * (np.nan if self.temperature == 0.9 else 1), np.eye(SIZE)

    def run(starts, budget, folder="a", rows=(TRAIN, VALIDATION, TEST), seeds=(0,), **options):
        starts = [replace(methods.Settings(epochs=8), **start) for start in starts]
        entry = contest.Contest(
            starts=dict.fromkeys(methods.METHODS[: options.pop("count", 1)], starts),
            space=space.Space(),
            sizes=trainer.Sizes(SIZE, SIZE, options.pop("dimensions", 4)),
            budget=budget,
            refits=options.pop("refits", False),
        )
        return entry.run(contest.Rows(*rows), seeds, tmp_path / folder, **options)[0][1:]

    monkeypatch.setattr(contest, "Trainer", StandIn)
    monkeypatch.setattr(search, "time", SimpleNamespace(perf_counter=lambda: world.now))
    world.run = run
    return world


def at(*temperatures):
    return [{"temperature": value} for value in temperatures]


def test_validation_alone_chooses_and_each_model_meets_the_test_once(world, monkeypatch):
    from tfrs_logq import evaluation

    seen = []
    for name in ("evaluate", "per_query"):
        function = getattr(evaluation, name)

        def spy(users, items, relevant, *rest, real=function, **options):
            seen.append(relevant is TEST)
            return real(users, items, relevant, *rest, **options)

        monkeypatch.setattr(evaluation, name, spy)
    results = world.run(at(0.5, 0.3, 0.4), budget=21, count=2, seeds=(0, 1))
    assert [result.settings["temperature"] for result in results] == [0.3, 0.3]
    assert results[0].over_seeds("ndcg@20").mean == 0
    # Popularity, and two seeds of two methods, after all the trials.
    assert sum(seen) == 5 and all(seen[-5:])


def test_every_method_gets_the_budget_and_is_stopped_at_its_end(world):
    for result in world.run(at(0.5, 0.4, 0.3), budget=18, count=2):
        assert result.settings["temperature"] == 0.4
        assert (result.settings["complete_trials"], result.settings["pruned_trials"]) == (2, 1)
        assert result.settings["search_seconds"] == 19


def test_collapsed_and_slow_trials_are_cut_short(world):
    starts = [*at(0.9, 0.4, 0.7), {"temperature": 0.3, "epochs": 30}, *at(0.35)]
    (result,) = world.run(starts, budget=25)
    assert [run.steps for run in world.runs[:5]] == [2, 8, 2, 9, 8]
    assert result.settings["temperature"] == 0.35


def test_a_search_in_which_all_diverges_says_so(world):
    with pytest.raises(ValueError, match="every trial of stock TFRS diverged"):
        world.run(at(0.9), budget=1)


@pytest.mark.parametrize("trial", [2, 4])
def test_an_interrupted_search_ends_as_an_unbroken_one(world, trial):
    (unbroken,) = world.run(at(0.5, 0.4), budget=60, folder="unbroken")
    tried, world.runs, world.interrupt_at = [run.settings for run in world.runs], [], trial
    with pytest.raises(KeyboardInterrupt):
        world.run(at(0.5, 0.4), budget=60)
    (resumed,) = world.run(at(0.5, 0.4), budget=60)
    assert [run.settings for run in world.runs] == tried[:trial] + tried[trial - 1 :]
    assert resumed.settings == unbroken.settings

    world.runs = []
    world.run(at(0.5, 0.4), budget=60)
    assert world.runs == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": (TRAIN[1:], VALIDATION, TEST)}, "the data's checksum"),
        ({"rows": (TRAIN, TEST, VALIDATION)}, "the data's checksum"),
        ({"budget": 8}, "--budget was 7 and is now 8"),
        ({"seeds": (1,)}, "--seed was 0 and is now 1"),
        ({"dimensions": 5}, "dimensions=4.*dimensions=5"),
        ({"starts": at(0.5)}, "the methods' checksum"),
    ],
)
def test_other_data_or_settings_are_refused_and_change_nothing(world, tmp_path, change, message):
    first = {"starts": at(0.4), "budget": 7}
    world.run(**first)
    before = {path: path.read_bytes() for path in (tmp_path / "a").iterdir()}
    with pytest.raises(ValueError, match=message):
        world.run(**first | change)
    assert {path: path.read_bytes() for path in (tmp_path / "a").iterdir()} == before


def test_a_refit_takes_in_the_validation_rows_unless_they_are_what_is_scored(world):
    (spared,) = world.run(at(0.4), budget=7, refits=True, spares_test=True)
    assert spared.over_seeds("ndcg@20").mean == pytest.approx(0.8)
    (tested,) = world.run(at(0.4), budget=7, refits=True)
    assert tested.over_seeds("ndcg@20").mean == pytest.approx(0.2)
    assert [run.rows for run in world.runs] == [SIZE, 2 * SIZE]
