"""Gives every method the same search, and only then scores the held-out rows, once per model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tuning import scores
from tuning.folder import SearchFolder, digest
from tuning.methods import Method, Settings
from tuning.search import Search
from tuning.space import Space
from tuning.trainer import Sizes, Trainer


class Rows(NamedTuple):
    """[N, 2] arrays of (user, item)."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Contest:
    starts: Mapping[Method, Sequence[Settings]]
    space: Space
    sizes: Sizes
    budget: float
    # Whether the models that face the test also train on the validation rows, and exclude them.
    refits: bool

    def run(
        self, rows: Rows, seeds: Sequence[int], path: Path, *, spares_test: bool = False
    ) -> tuple[list[scores.Result], scores.Result]:
        """Each method's result, after that of popularity, and the one that led on validation."""
        identity = {
            "the data's checksum": digest(*rows),
            "--budget": self.budget,
            "--seed": seeds[0],
            "the model": self.sizes,
            "the search space": self.space,
            "the methods' checksum": digest(
                repr([(method.name, method.knob, starts) for method, starts in self.starts.items()])
            ),
        }
        folder, trainer = SearchFolder(path, identity), Trainer(rows.train, self.sizes)
        search = Search(trainer, rows.validation, self.space, self.budget, seeds[0], folder)
        choices = {method: search.choose(method, starts) for method, starts in self.starts.items()}

        shape = self.sizes.num_users, self.sizes.num_items
        popular = scores.most_popular(rows.train, *shape)
        on_validation = [search.score(popular.users, popular.items)]
        if self.refits and not spares_test:
            trainer = Trainer(np.concatenate([rows.train, rows.validation]), self.sizes)
        held_out = rows.validation if spares_test else rows.test
        popular = scores.most_popular(trainer.pairs, *shape)
        results = [scores.scored("most popular", [popular], held_out, trainer.pairs, {})]
        for method, choice in choices.items():
            runs = [search.final_run(trainer, method, choice.settings, seed) for seed in seeds]
            settings = {
                **method.named(choice.settings),
                f"validation_{scores.GOAL}": choice.validation_score,
                "complete_trials": choice.num_complete,
                "pruned_trials": choice.num_pruned,
                "search_seconds": round(choice.seconds, 1),
            }
            results.append(scores.scored(method.name, runs, held_out, trainer.pairs, settings))
            on_validation.append(choice.validation_score)
        return results, results[int(np.argmax(on_validation))]
