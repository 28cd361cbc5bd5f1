"""Tunes our model, EASE and ALS under a published protocol, and then scores them on the test split.

python benchmarks/published.py DATA_SET FOLDER. ALS needs the package `implicit`.
"""

import argparse
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

import tuning  # noqa: F401  # Chooses Keras 2 before TensorFlow loads.

# isort: split
from scipy import sparse
from splits import Split, read_split, with_validation
from tuning import baselines, command, files, scores
from tuning.climbing import Axis
from tuning.contest import Contest, Rows
from tuning.methods import BY_NAME, Knob, Method, Settings
from tuning.rankers import Run
from tuning.space import Space
from tuning.trainer import Sizes

WIDTH = 64
SOFTMAX = BY_NAME["RefinedSoftmax"]
BILATERAL = replace(BY_NAME["BilateralSoftmax"], knob=Knob("negative_weight", 1.0, 1.3))


@dataclass(frozen=True)
class Preset:
    """The search is short, so it looks near one good point."""

    method: Method
    start: Settings
    # In CPU seconds, so that other work on the machine takes no trials away.
    budget: float
    # Where ALS starts: the arguments of `fit_als`.
    als: tuple[float, float]
    draws: int = 3
    searched_draws: int = 1
    users_per_batch: int = 256
    refits: bool = False


def by_user(
    temperature: float, learning_rate: float, weight_decay: float, epochs: int, power: float
) -> Settings:
    return Settings(WIDTH, temperature, learning_rate, weight_decay, epochs, "all", True, power)


PRESETS = {
    "health": Preset(SOFTMAX, by_user(0.23, 0.02, 0.7, 40, -0.2), 180, (16, 16), searched_draws=3),
    "electronic": Preset(
        BILATERAL,
        replace(by_user(0.2, 0.02, 2.0, 22, -0.3), knob=1.12),
        budget=800,
        als=(16, 32),
        users_per_batch=512,
    ),
    "gowalla": Preset(
        BILATERAL,
        replace(by_user(0.105, 0.018, 0.7, 50, -0.3), negatives="mixed", knob=1.08),
        budget=500,
        als=(16, 64),
        draws=1,
        users_per_batch=512,
    ),
    "ml1m": Preset(SOFTMAX, by_user(0.16, 0.03, 0.2, 30, -0.6), 120, (32, 2), 1, refits=True),
}


def fit_als(seen: sparse.csr_matrix, penalty: float, alpha: float) -> Run:
    from implicit.cpu.als import AlternatingLeastSquares

    # The best regularization grows with alpha. A climb along the axes would stall on that ridge.
    model = AlternatingLeastSquares(WIDTH, penalty * alpha**0.5, alpha, random_state=0)
    model.fit(seen, show_progress=False)
    return Run(model.user_factors, model.item_factors)


def contest(preset: Preset, split: Split, budget: float) -> Contest:
    start = preset.start
    # The dial makes up for what a lower temperature takes from the popular items.
    cooler = replace(start, temperature=0.88 * start.temperature)
    space = Space(
        width=(WIDTH,),
        temperature=(start.temperature / 1.25, start.temperature * 1.25),
        learning_rate=(start.learning_rate / 1.5, start.learning_rate * 1.5),
        weight_decay=(start.weight_decay / 2, start.weight_decay * 2),
        epochs_by_user=(start.epochs, start.epochs * 3 // 2),
        activity_power=(start.activity_power - 0.2, start.activity_power + 0.2),
        negatives=(start.negatives,),
        exclude_history=(True,),
        positive_temperatures=(start.positive_temperature,),
        popularity=tuple(step / 10 for step in range(-10, 21)),
    )
    axes = [
        Axis("penalty", [2 ** (power / 2) for power in range(-4, 17)], preset.als[0]),
        Axis("alpha", [2**power for power in range(11)], preset.als[1]),
    ]
    return Contest(
        starts={preset.method: [start, cooler]},
        baselines=[
            *baselines.affordable(split.num_items),
            baselines.Baseline("ALS", fit_als, axes),
        ],
        space=space,
        sizes=Sizes(
            split.num_users,
            split.num_items,
            users_per_batch=preset.users_per_batch,
            num_uniform=4096,
        ),
        budget=budget,
        refits=preset.refits,
        searched_draws=preset.searched_draws,
        clock=time.process_time,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data_set", choices=PRESETS)
    add("folder", help="holds the published train and test files")
    add("--budget", type=command.seconds, help="CPU seconds of search, in place of the preset's")
    add("--validation", action="store_true", help="scores that part, and leaves the test unseen")
    add("--output", type=Path, help="gets the results; an interrupted run resumes from it")
    options = parser.parse_args()

    preset, split = PRESETS[options.data_set], read_split(options.folder)
    results, leader, _ = command.run_contest(
        contest(preset, split, options.budget or preset.budget),
        [Rows(*with_validation(split.train, draw), split.test) for draw in range(preset.draws)],
        [0],
        options.output,
        options.validation,
    )
    print(scores.table(results, leader), command.describe_choices(results), sep="\n\n")
    print(f"\nThis took {time.process_time():.0f} CPU seconds.")
    if options.output:
        files.write_results(options.output, results, leader)


if __name__ == "__main__":
    main()
