"""Tunes three losses under a published protocol: python benchmarks/published.py DATA_SET FOLDER"""

import argparse
import math
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))

import tuning  # noqa: F401  # Chooses Keras 2 before TensorFlow loads.

# isort: split
import numpy as np
import tensorflow as tf
from splits import Split, read_split
from tuning import command, files, scores
from tuning.contest import Contest, Rows
from tuning.methods import Knob, Method, Settings, TunableBilateral
from tuning.space import Space
from tuning.trainer import Sizes

from tfrs_logq import losses

DIMENSIONS = 64
K = 20


class TopKWeighted(losses.RowLoss):
    """The softmax loss, weighted towards the positives that are near the top K, after SL@K.

    SL@K (Yang et al., KDD 2025) estimates each user's K-th score. This takes `log(Z / K)`, which
    bounds that score from above. As there, the weight's gradient reaches the positive.
    """

    def __init__(self, softness: tf.Variable) -> None:
        super().__init__()
        self.softness = softness

    def row_loss(self, rows: losses.Rows) -> tf.Tensor:
        log_z = rows.log_sum - rows.log_count
        threshold = tf.stop_gradient(log_z) - math.log(K)
        return tf.sigmoid((rows.positive - threshold) / self.softness) * (log_z - rows.positive)


@dataclass(frozen=True)
class Preset:
    """The search is short, so it looks near one good point. The knob is the negative weight."""

    start: Settings
    softness: float
    budget: float
    seeds: int = 3
    refits: bool = False


HEALTH = Settings(0.25, 0.03, 40, "all", exclude_history=True, activity_power=-0.5, knob=1.3)
PRESETS = {
    "health": Preset(HEALTH, softness=12, budget=65),
    "electronic": Preset(replace(HEALTH, epochs=15, knob=1.2), softness=14, budget=140),
    "gowalla": Preset(
        replace(HEALTH, temperature=0.1, epochs=30, negatives="mixed", knob=1.1),
        softness=30,
        budget=1700,
        seeds=1,
    ),
    "ml1m": Preset(
        replace(HEALTH, temperature=0.16, activity_power=-0.7, knob=1.03),
        softness=80,
        budget=90,
        refits=True,
    ),
}


def contest(preset: Preset, split: Split, budget: float) -> Contest:
    start, softness = preset.start, preset.softness
    weight = Knob("negative_weight", 1.0, start.knob + 0.12)
    softmax = Method("softmax", lambda *_: losses.RefinedSoftmax())
    bilateral = Method("bilateral", TunableBilateral, weight, pools_positives=True)
    top_k = Method(
        "top-K weighted",
        lambda knob, _: TopKWeighted(knob),
        Knob("softness", softness / 2, softness * 2),
    )
    cooler = replace(start, temperature=0.8 * start.temperature)
    space = Space(
        temperature=(start.temperature / 1.4, start.temperature * 1.3),
        learning_rate=(start.learning_rate / 2, start.learning_rate * 3),
        epochs_by_user=(start.epochs * 2 // 3, start.epochs * 2),
        activity_power=(-1.0, -0.2),
        negatives=(start.negatives,),
        exclude_history=(True,),
    )
    return Contest(
        starts={
            softmax: [start, cooler],
            bilateral: [start, cooler, replace(start, positive_temperature=6.0)],
            top_k: [replace(start, knob=softness), replace(cooler, knob=softness)],
        },
        space=space,
        sizes=Sizes(split.num_users, split.num_items, DIMENSIONS, num_uniform=4096),
        budget=budget,
        refits=preset.refits,
    )


def with_validation(split: Split) -> Rows:
    """A random tenth of the training rows is validation."""
    order = np.random.default_rng(0).permutation(len(split.train))
    is_held_out = order < len(order) // 10
    return Rows(split.train[~is_held_out], split.train[is_held_out], split.test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data_set", choices=PRESETS)
    add("folder", help="holds the published train and test files")
    add("--budget", type=command.seconds, help="for each loss, in place of the preset's")
    add("--seeds", type=command.positive_integer, help="in place of the preset's")
    add("--validation", action="store_true", help="scores that part, and leaves the test unseen")
    add("--output", type=Path, help="gets the results; an interrupted run resumes from it")
    options = parser.parse_args()

    start = time.perf_counter()
    preset, split = PRESETS[options.data_set], read_split(options.folder)
    results, leader = command.run_contest(
        contest(preset, split, options.budget or preset.budget),
        with_validation(split),
        range(options.seeds or preset.seeds),
        options.output,
        options.validation,
    )
    print(scores.table(results, leader), command.describe_choices(results), sep="\n\n")
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")
    if options.output:
        files.write_results(options.output, results, leader)


if __name__ == "__main__":
    main()
