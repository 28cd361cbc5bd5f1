"""Gives every method the same search, and only then scores the held-out rows, once per model."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuning.baselines import Baseline
from tuning.folder import SearchFolder, digest
from tuning.methods import Method, Settings
from tuning.rankers import GOAL, Ranker, most_popular
from tuning.scores import Entry, Result, scored
from tuning.search import Fold, Search
from tuning.space import Space
from tuning.trainer import Sizes, Trainer

VALIDATION_SCORE = f"validation_{GOAL}"


class Rows(NamedTuple):
    """[N, 2] arrays of (user, item)."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


class Outcome(NamedTuple):
    results: list[Result]
    # The best on validation.
    leader: Result
    # What the models of the first draw trained on.
    train: np.ndarray


class _Finalist(NamedTuple):
    name: str
    validation_score: float
    settings: Mapping[str, float | str]
    # From a trainer and a seed.
    fit: Callable[[Trainer, int], Ranker]
    is_random: bool = False


@dataclass(frozen=True)
class Contest:
    starts: Mapping[Method, Sequence[Settings]]
    baselines: Sequence[Baseline]
    space: Space
    sizes: Sizes
    budget: float
    # Whether the models that face the test also train on the validation rows, and exclude them.
    refits: bool
    # The search uses this many draws. The later ones only repeat its choice.
    searched_draws: int = 1
    clock: Callable[[], float] = time.perf_counter

    def run(
        self, draws: Sequence[Rows], seeds: Sequence[int], path: Path, *, spares_test: bool = False
    ) -> Outcome:
        """`draws` differ in their validation rows. Each adds its number to the seeds."""
        folder = SearchFolder(path, self._identity(draws, seeds[0]))
        folds = [Fold(Trainer(rows.train, self.sizes), rows.validation) for rows in draws]
        searched = folds[: self.searched_draws]
        search = Search(searched, self.space, self.budget, seeds[0], folder, self.clock)
        finalists = [
            self._popular(searched),
            *(_baseline(search, baseline) for baseline in self.baselines),
            *(_method(search, method, starts) for method, starts in self.starts.items()),
        ]

        if spares_test:
            finals = [(folds[0].trainer, folds[0].validation)]
        elif self.refits:
            finals = [(Trainer(np.concatenate(draws[0][:2]), self.sizes), draws[0].test)]
        else:
            finals = [(fold.trainer, rows.test) for fold, rows in zip(folds, draws, strict=True)]
        results = []
        for name, _, settings, fit, is_random in finalists:
            entries = [
                Entry(fit(trainer, seed + number), held_out, trainer.pairs)
                for number, (trainer, held_out) in enumerate(finals)
                for seed in (seeds if is_random else seeds[:1])
            ]
            results.append(scored(name, entries, settings))
        leader = results[int(np.argmax([one.validation_score for one in finalists]))]
        return Outcome(results, leader, finals[0][0].pairs)

    def _identity(self, draws: Sequence[Rows], seed: int) -> dict[str, object]:
        methods = [(method.name, method.knob, starts) for method, starts in self.starts.items()]
        return {
            "the data's checksum": digest(*itertools.chain(*draws[: self.searched_draws])),
            "--budget": self.budget,
            "--seed": seed,
            "the model": self.sizes,
            "the search space": self.space,
            "the methods' checksum": digest(repr(methods)),
        }

    def _popular(self, folds: Sequence[Fold]) -> _Finalist:
        def fit(trainer: Trainer, seed: int) -> Ranker:
            return most_popular(trainer.pairs, self.sizes.num_users, self.sizes.num_items)

        score = statistics.mean(fold.score(fit(fold.trainer, 0)) for fold in folds)
        return _Finalist("most popular", score, {}, fit)


def _baseline(search: Search, baseline: Baseline) -> _Finalist:
    point, score = search.choose_baseline(baseline)

    def fit(trainer: Trainer, seed: int) -> Ranker:
        return search.fit_baseline(trainer, baseline, point)

    return _Finalist(baseline.name, score, {**baseline.named(point), VALIDATION_SCORE: score}, fit)


def _method(search: Search, method: Method, starts: Sequence[Settings]) -> _Finalist:
    choice = search.choose(method, starts)
    settings = {
        **method.named(choice.settings),
        "popularity": choice.popularity,
        VALIDATION_SCORE: choice.validation_score,
        "complete_trials": choice.num_complete,
        "pruned_trials": choice.num_pruned,
        "search_seconds": round(choice.seconds, 1),
    }

    def fit(trainer: Trainer, seed: int) -> Ranker:
        return search.final_run(trainer, method, choice, seed)

    return _Finalist(method.name, choice.validation_score, settings, fit, is_random=True)
