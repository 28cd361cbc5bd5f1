"""Chooses a method's settings on validation rows, within a time budget. It never sees the test."""

import math
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import optuna
from optuna.trial import FixedTrial, FrozenTrial, TrialState

from tuning.baselines import Baseline, as_matrix
from tuning.climbing import Axis, Point, climb
from tuning.folder import SearchFolder, digest
from tuning.methods import Method, Settings, describe
from tuning.rankers import GOAL, Ranker, Run, goal
from tuning.space import Space
from tuning.stopwatch import OUT_OF_TIME, Stopwatch
from tuning.trainer import Trainer

# The shares of a fit after which it is scored, to see whether it has collapsed.
CHECKS = (0.25, 0.5)
# It has, below this share of what the best trial scored at the same check.
COLLAPSE = 0.5
# So many trials in a row that are out of time end a search. Each may cost a trace.
PATIENCE = 3


class Fold(NamedTuple):
    """One draw of the validation rows, and the trainer of all the others."""

    trainer: Trainer
    validation: np.ndarray

    def score(self, ranker: Ranker) -> float:
        return goal(ranker, self.validation, self.trainer.pairs)


class Choice(NamedTuple):
    settings: Settings
    popularity: float
    validation_score: float
    num_complete: int
    num_pruned: int
    seconds: float


@dataclass(frozen=True)
class Search:
    """A trial trains on each fold, with the seeds from `seed` on, and gets their mean score."""

    folds: Sequence[Fold]
    space: Space
    budget: float
    seed: int
    folder: SearchFolder
    clock: Callable[[], float]

    def choose(self, method: Method, starts: Sequence[Settings]) -> Choice:
        """Runs trials, `starts` first, until no whole one fits in what earlier calls have left."""
        study = self.folder.study(method.name)
        for interrupted in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(interrupted.number, state=TrialState.FAIL)
        while self._has_time(study):
            self._try_next(study, method, starts)
        complete = _complete(study)
        if not complete:
            raise ValueError(f"every trial of {method.name} diverged. Try a larger --budget.")
        best, num_pruned = study.best_trial, len(_finished(study)) - len(complete)
        settings = self.space.suggest(FixedTrial(best.params), method)
        popularity = best.user_attrs["popularity"]
        return Choice(
            settings, popularity, study.best_value, len(complete), num_pruned, _spent(study)
        )

    def final_run(self, trainer: Trainer, method: Method, choice: Choice, seed: int) -> Run:
        """Trains, unless a trial or an earlier call has made this very model."""
        address = _address(trainer, method, choice.settings, seed)
        run = self.folder.load(*address)
        if run is None:
            print(f"{method.name}: training with seed {seed}", file=sys.stderr, flush=True)
            watch = Stopwatch(self.clock)
            trainer.fit(method, choice.settings, seed, watch)
            run = Run(*trainer.embeddings(), watch.seconds)
            self.folder.save(*address, run)
        return run.dialled(choice.popularity, choice.settings.temperature, trainer.pairs)

    def choose_baseline(self, baseline: Baseline) -> tuple[Point, float]:
        """Its best settings and their score. It has few settings, and needs no budget."""
        study = self.folder.study(baseline.name)

        def score(point: Point) -> float:
            shown = describe(baseline.named(point))
            if shown not in study.user_attrs:
                scores = [
                    f.score(self.fit_baseline(f.trainer, baseline, point)) for f in self.folds
                ]
                study.set_user_attr(shown, statistics.mean(scores))
                outcome = f"{GOAL} {study.user_attrs[shown]:.4f}"
                print(f"{baseline.name}: {outcome} ({shown})", file=sys.stderr, flush=True)
            return study.user_attrs[shown]

        return climb(score, baseline.axes)

    def fit_baseline(self, trainer: Trainer, baseline: Baseline, point: Point) -> Ranker:
        seen = as_matrix(trainer.pairs, trainer.sizes.num_users, trainer.sizes.num_items)
        start = self.clock()
        return baseline.fit(seen, *point)._replace(seconds=self.clock() - start)

    def _has_time(self, study: optuna.Study) -> bool:
        left = self.budget - _spent(study)
        quickest = min((trial.user_attrs["seconds"] for trial in _complete(study)), default=0)
        latest = [trial.user_attrs["outcome"] for trial in _finished(study)[-PATIENCE:]]
        return left > 0 and left >= quickest and latest.count(OUT_OF_TIME) < PATIENCE

    def _try_next(self, study: optuna.Study, method: Method, starts: Sequence[Settings]) -> None:
        number = len(_finished(study))
        if number < len(starts) and not study.get_trials(states=[TrialState.WAITING]):
            study.enqueue_trial(method.named(starts[number]))
        # A seed for each trial, so that a resumed search neither repeats nor skips a proposal.
        seed = (self.seed + number) % 2**32
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=len(starts), seed=seed)
        trial = study.ask()
        settings = self.space.suggest(trial, method)
        score, watch = None, Stopwatch(self.clock, self._allowance(study), len(self.folds))
        try:
            score = self._train(trial, method, settings, watch)
            outcome = f"{GOAL} {score:.4f} at popularity {trial.user_attrs['popularity']:g}"
        except optuna.TrialPruned as reason:
            outcome = str(reason)
        trial.set_user_attr("seconds", watch.seconds)
        trial.set_user_attr("outcome", outcome)
        study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
        shown = describe(method.named(settings))
        progress = f"trial {number + 1}, {_spent(study):.0f}/{self.budget:g} s"
        print(f"{method.name}: {progress}: {outcome} ({shown})", file=sys.stderr, flush=True)

    def _train(
        self, trial: optuna.Trial, method: Method, settings: Settings, watch: Stopwatch
    ) -> float:
        best = trial.study.best_trial if _complete(trial.study) else None
        # Only the first fold is checked.
        first, checks = self.folds[0], list(enumerate(CHECKS))

        def after_step(done: float) -> None:
            watch(done)
            while checks and done >= checks[0][1]:
                check, _ = checks.pop(0)
                score = first.score(_finite(first.trainer))
                trial.report(score, check)
                if best and done < 1 and score < COLLAPSE * best.intermediate_values[check]:
                    raise optuna.TrialPruned("collapsed")

        runs = []
        for seed, (trainer, _) in enumerate(self.folds, self.seed):
            before = watch.seconds
            trainer.fit(method, settings, seed, after_step)
            runs.append(_finite(trainer)._replace(seconds=watch.seconds - before))

        def score_at(dial: Point) -> float:
            return statistics.mean(
                fold.score(run.dialled(dial[0], settings.temperature, fold.trainer.pairs))
                for fold, run in zip(self.folds, runs, strict=True)
            )

        start = 0.0 if best is None else best.user_attrs["popularity"]
        (popularity,), score = climb(score_at, [Axis("popularity", self.space.popularity, start)])
        trial.set_user_attr("popularity", popularity)
        if best is None or score > trial.study.best_value:
            for seed, (fold, run) in enumerate(zip(self.folds, runs, strict=True), self.seed):
                self.folder.save(*_address(fold.trainer, method, settings, seed), run)
        return score

    def _allowance(self, study: optuna.Study) -> float:
        """The seconds that the next trial may take, so that no slow one eats the whole budget."""
        if not (complete := _complete(study)):
            return math.inf  # Every method needs one result.
        first = complete[0].user_attrs["seconds"]
        return min(self.budget - _spent(study), max(self.budget / 3, 2 * first))


def _finite(trainer: Trainer) -> Run:
    users, items = trainer.embeddings()
    if not (np.isfinite(users).all() and np.isfinite(items).all()):
        raise optuna.TrialPruned("collapsed")
    return Run(users, items)


def _complete(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])


def _finished(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])


def _spent(study: optuna.Study) -> float:
    return sum(trial.user_attrs["seconds"] for trial in _finished(study))


def _address(trainer: Trainer, method: Method, settings: Settings, seed: int) -> tuple[str, str]:
    return f"{method.name} {seed} {digest(trainer.pairs)}", repr(settings)
