"""The options --tune, --budget, --seeds and --output."""

import argparse
import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from log_options import Parts

from tuning import baselines, dial, files
from tuning.contest import Contest, Outcome, Rows
from tuning.methods import METHODS, describe
from tuning.scores import Result
from tuning.space import Space, usual_starts
from tuning.trainer import Sizes

BUDGET = 60.0


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a positive number of seconds, got {text!r}")
    return float(text)


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tuning and reporting").add_argument
    add("--tune", action="store_true", help="searches each method's settings on validation rows")
    budget = f"the time that --tune gives each method; default: {BUDGET:g}"
    add("--budget", type=seconds, metavar="SECONDS", help=budget)
    repeats = "trains each method N times on the same split, for intervals"
    add("--seeds", type=positive_integer, default=1, metavar="N", help=repeats)
    output = "gets the table, two plots, the settings and the top items; --tune resumes from it"
    add("--output", type=Path, metavar="DIR", help=output)


def check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Refuses now what would otherwise be ignored, or fail after the training."""
    if options.tune and options.epochs:
        parser.error("--tune searches the number of epochs, so leave --epochs out")
    if options.budget and not options.tune:
        parser.error("--budget changes nothing without --tune")
    if options.output is not None:
        if not options.tune and (options.output / "search").exists():
            parser.error(f"{options.output} holds a search: add --tune, or choose another --output")
        try:
            options.output.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=options.output).close()
        except OSError as error:
            parser.error(f"--output must be a folder that can be written to: {error}")


def run_contest(
    contest: Contest,
    draws: Sequence[Rows],
    seeds: Sequence[int],
    output: Path | None,
    spares_test: bool,
) -> Outcome:
    """Runs it, or exits with a message."""
    resumes = "Repeat the command to resume." if output else "Without --output it cannot resume."
    total = contest.budget * len(contest.starts)
    print(f"The search has {contest.budget:g} s a method, {total:g} in all. {resumes}", flush=True)
    # TensorFlow takes the trainer's one trace for each kind of step for a mistake.
    tf.get_logger().setLevel("ERROR")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            path = (output or Path(scratch)) / "search"
            return contest.run(draws, seeds, path, spares_test=spares_test)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. {resumes}")


def tune(parts: Parts, options: argparse.Namespace, seeds: Sequence[int]) -> Outcome:
    train, validation, test = parts
    assert validation is not None
    contest = Contest(
        starts={method: usual_starts(method, train.num_items) for method in METHODS},
        baselines=baselines.affordable(train.num_items),
        space=Space(),
        sizes=Sizes(train.num_users, train.num_items, options.batch_size),
        budget=options.budget or BUDGET,
        refits=True,
    )
    rows = Rows(train.pairs, validation.pairs, test.pairs)
    return run_contest(contest, [rows], seeds, options.output, options.validation)


def describe_choices(results: Sequence[Result]) -> str:
    lines = ["The leader, and these settings, were chosen on the validation part:"]
    lines += [f"{one.name}: {describe(one.settings)}" for one in results if one.settings]
    return "\n".join(lines)


def write(folder: Path, parts: Parts, outcome: Outcome, curve: dial.Curve) -> None:
    results, leader, _ = outcome
    files.write_results(folder, results, leader)
    dial.plot(curve, results).savefig(folder / "dial.png", dpi=120)
    seen = np.concatenate([part.pairs for part in parts if part is not None])
    users = np.unique(parts.train.pairs[:, 0])
    files.write_recommendations(folder, leader.first_run, parts.train, users, seen)
    print(f"{folder} has the results, and the top items of {leader.name} for {len(users):,} users.")
