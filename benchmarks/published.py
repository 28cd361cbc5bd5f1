"""Tunes losses under a published protocol: python benchmarks/published.py DATA_SET FOLDER"""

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
    budget: float
    # The top-K weighting's start. Without one, it does not take part.
    softness: float | None = None
    users_per_batch: int = 256
    seeds: int = 3
    refits: bool = False


BY_USER = Settings(negatives="all", exclude_history=True)
PRESETS = {
    "health": Preset(
        replace(
            BY_USER,
            temperature=0.26,
            learning_rate=0.03,
            weight_decay=0.4,
            epochs=60,
            activity_power=-0.2,
            knob=1.29,
        ),
        budget=100,
        softness=16,
    ),
    "electronic": Preset(
        replace(
            BY_USER,
            temperature=0.22,
            learning_rate=0.02,
            weight_decay=2.0,
            epochs=25,
            activity_power=-0.3,
            knob=1.28,
        ),
        budget=240,
        softness=20,
        users_per_batch=512,
    ),
    "gowalla": Preset(
        replace(
            BY_USER,
            temperature=0.11,
            learning_rate=0.018,
            weight_decay=0.7,
            epochs=50,
            negatives="mixed",
            activity_power=-0.3,
            knob=1.16,
        ),
        budget=900,
        users_per_batch=512,
        seeds=1,
    ),
    "ml1m": Preset(
        replace(
            BY_USER,
            temperature=0.16,
            learning_rate=0.03,
            weight_decay=0.6,
            epochs=30,
            activity_power=-0.6,
            knob=1.04,
        ),
        budget=200,
        refits=True,
    ),
}


def contest(preset: Preset, split: Split, budget: float) -> Contest:
    start, softness = preset.start, preset.softness
    cooler = replace(start, temperature=0.85 * start.temperature)
    # A loss with no negative weight can be short of what regularises the others.
    plain = replace(start, weight_decay=start.weight_decay / 3)
    weight = Knob("negative_weight", 1 + (start.knob - 1) / 2, 1 + (start.knob - 1) * 1.5)
    heavier = replace(start, knob=(start.knob + weight.high) / 2)
    starts = {
        Method("softmax", lambda *_: losses.RefinedSoftmax()): [start, plain, cooler],
        Method("bilateral", TunableBilateral, weight, pools_positives=True): [
            start,
            heavier,
            cooler,
        ],
    }
    if softness is not None:
        knob = Knob("softness", softness / 1.5, softness * 1.5)
        top_k = Method("top-K weighted", lambda knob, _: TopKWeighted(knob), knob)
        starts[top_k] = [replace(one, knob=softness) for one in (start, cooler)]
    space = Space(
        temperature=(start.temperature / 1.35, start.temperature * 1.2),
        learning_rate=(start.learning_rate / 2, start.learning_rate * 2),
        weight_decay=(start.weight_decay / 4, start.weight_decay * 3),
        epochs_by_user=(start.epochs * 4 // 5, start.epochs * 3 // 2),
        activity_power=(start.activity_power - 0.2, start.activity_power + 0.2),
        negatives=(start.negatives,),
        exclude_history=(True,),
    )
    sizes = Sizes(
        split.num_users,
        split.num_items,
        DIMENSIONS,
        users_per_batch=preset.users_per_batch,
        num_uniform=4096,
    )
    return Contest(starts, space, sizes, budget, preset.refits)


def with_validation(split: Split) -> Rows:
    """A random tenth of the training rows is validation, drawn per user as in SL@K's code."""
    shuffled = np.random.default_rng(0).random(len(split.train))
    is_held_out = np.argsort(np.lexsort((shuffled, split.train[:, 0]))) % 10 == 0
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
