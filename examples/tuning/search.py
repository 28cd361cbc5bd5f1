"""Chooses a method's settings on validation rows, within a time budget. It never sees the test."""

import itertools
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import optuna
from optuna.trial import FixedTrial, FrozenTrial, TrialState

from tfrs_logq import evaluation
from tuning.folder import SearchFolder, digest
from tuning.methods import Method, Settings, describe
from tuning.scores import GOAL
from tuning.space import Space
from tuning.trainer import Run, Trainer

# The shares of a trial after which it is scored.
CHECKS = (0.25, 0.5, 1.0)
# A trial has collapsed below this share of what the best one scored at the same check.
COLLAPSE = 0.5
# A trial's length is forecast from this many steps.
TIMED_STEPS = 9


class Choice(NamedTuple):
    settings: Settings
    validation_score: float
    num_complete: int
    num_pruned: int
    seconds: float


@dataclass(frozen=True)
class Search:
    trainer: Trainer
    validation: np.ndarray
    space: Space
    budget: float
    seed: int
    folder: SearchFolder

    def choose(self, method: Method, starts: Sequence[Settings]) -> Choice:
        """Runs trials, `starts` first, until this and earlier calls have spent the budget."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = self.folder.study(method.name)
        for interrupted in study.get_trials(states=[TrialState.RUNNING]):
            study.tell(interrupted.number, state=TrialState.FAIL)
        while _spent(study) < self.budget:
            self._try_next(study, method, starts)
        complete = study.get_trials(states=[TrialState.COMPLETE])
        if not complete:
            raise ValueError(f"every trial of {method.name} diverged. Try a larger --budget.")
        settings = self.space.suggest(FixedTrial(study.best_params), method)
        num_pruned = len(_finished(study)) - len(complete)
        return Choice(settings, study.best_value, len(complete), num_pruned, _spent(study))

    def final_run(self, trainer: Trainer, method: Method, settings: Settings, seed: int) -> Run:
        """Trains, unless a trial or an earlier call has made this very model."""
        address = _address(trainer, method, settings, seed)
        run = self.folder.load(*address)
        if run is None:
            print(f"{method.name}: training with seed {seed}", file=sys.stderr, flush=True)
            run = trainer.run(method, settings, seed)
            self.folder.save(*address, run)
        return run

    def score(self, users: np.ndarray, items: np.ndarray) -> float:
        known = self.trainer.pairs
        return evaluation.evaluate(users, items, self.validation, known, metrics=["ndcg"])[GOAL]

    def _try_next(self, study: optuna.Study, method: Method, starts: Sequence[Settings]) -> None:
        number = len(_finished(study))
        if number < len(starts):
            study.enqueue_trial(method.named(starts[number]))
        # A seed for each trial, so that a resumed search neither repeats nor skips a proposal.
        seed = (self.seed + number) % 2**32
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=len(starts), seed=seed)
        trial = study.ask()
        settings = self.space.suggest(trial, method)
        steps = self.trainer.steps(method, settings, self.seed)
        # A first step may trace and compile, which would cost some methods more than others.
        first = next(steps)
        score, start = None, time.perf_counter()
        try:
            score = self._train(trial, method, settings, itertools.chain([first], steps))
            outcome = f"{GOAL} {score:.4f}"
        except optuna.TrialPruned as reason:
            outcome = str(reason)
        trial.set_user_attr("seconds", time.perf_counter() - start)
        trial.set_user_attr("outcome", outcome)
        study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
        shown = describe(method.named(settings))
        progress = f"trial {number + 1}, {_spent(study):.0f}/{self.budget:g} s"
        print(f"{method.name}: {progress}: {outcome} ({shown})", file=sys.stderr)

    def _train(
        self, trial: optuna.Trial, method: Method, settings: Settings, steps: Iterable[float]
    ) -> float:
        study, start = trial.study, time.perf_counter()
        best = study.best_trial if study.get_trials(states=[TrialState.COMPLETE]) else None
        # Every method needs one result, so nothing hurries its first.
        deadline = np.inf if best is None else start + self._allowance(study)
        times, check = [start], 0
        for done in steps:
            times.append(time.perf_counter())
            time_needed = 0.0
            if len(times) == TIMED_STEPS + 1:
                # The median leaves out the checks, and late compilations.
                time_needed = statistics.median(np.diff(times)) * TIMED_STEPS * (1 / done - 1)
            if done < 1 and times[-1] + time_needed > deadline:
                raise optuna.TrialPruned("out of time")
            while check < len(CHECKS) and done >= CHECKS[check]:
                users, items = self.trainer.embeddings()
                score = self.score(users, items)
                trial.report(score, check)
                floor = 0 if best is None else COLLAPSE * best.intermediate_values[check]
                is_finite = np.isfinite(users).all() and np.isfinite(items).all()
                if not is_finite or (done < 1 and score < floor):
                    raise optuna.TrialPruned("collapsed")
                check += 1
        if best is None or score > study.best_value:
            run = Run(users, items, time.perf_counter() - start)
            self.folder.save(*_address(self.trainer, method, settings, self.seed), run)
        return score

    def _allowance(self, study: optuna.Study) -> float:
        """The seconds that the next trial may take, so that no slow one eats the whole budget."""
        first = study.get_trials(states=[TrialState.COMPLETE])[0].user_attrs["seconds"]
        return min(self.budget - _spent(study), max(self.budget / 3, 2 * first))


def _finished(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])


def _spent(study: optuna.Study) -> float:
    return sum(trial.user_attrs["seconds"] for trial in _finished(study))


def _address(trainer: Trainer, method: Method, settings: Settings, seed: int) -> tuple[str, str]:
    return f"{method.name} {seed} {digest(trainer.pairs)}", repr(settings)
