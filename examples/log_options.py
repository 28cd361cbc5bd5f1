"""The command-line options that choose, filter and split a log, for the scripts beside it."""

import argparse
import contextlib
import sys
from typing import NamedTuple

import numpy as np

from tfrs_logq import datasets
from tfrs_logq.cli import log_flags


class HeldOut(NamedTuple):
    """The (user, item) pairs to score on, and how many users were left out of them."""

    name: str
    pairs: np.ndarray
    num_rows: int
    num_cold_users: int


class Parts(NamedTuple):
    """A split log. `train` has the vocabularies of all of it."""

    train: datasets.Interactions
    validation: HeldOut | None
    test: HeldOut


def add_to(parser: argparse.ArgumentParser) -> None:
    sources = "ml-small (default), ml-100k, ml-1m, or a CSV, JSON lines, Parquet or GroupLens file"
    parser.add_argument("--data", default="ml-small", metavar="NAME_OR_PATH", help=sources)
    log_flags.add_to(parser)

    add = parser.add_argument_group("splitting it").add_argument
    held_out = "holds out a random fifth (default), the latest fifth, or each user's last item"
    add("--split", choices=["random", "time", "last"], default="random", help=held_out)
    add("--test-fraction", type=float, default=0.2, metavar="SHARE", help="in place of a fifth")
    add("--count", type=int, default=1, metavar="N", help="with --split last: the last N items")
    at = "with --split time: holds out all from this ISO 8601 date, or number, on"
    add("--at", type=number_or_text, metavar="TIME", help=at)
    unit = "splits distinct (user, item) pairs (default), or rows, so that a repeat can be held out"
    add("--unit", choices=["pair", "row"], default="pair", help=unit)
    validation = "holds out as much again and scores on that, so the test part stays unseen"
    add("--validation", action="store_true", help=validation)


def number_or_text(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return int(text) if text.isdigit() else float(text)
    return text


def read(options: argparse.Namespace, seed: int, *, needs_validation: bool = False) -> Parts:
    """Loads and splits the log and prints its sizes, or exits with a message."""
    validates = needs_validation or options.validation
    try:
        log = log_flags.load(options.data, options)
        train, *rest = datasets.split(
            log,
            test_fraction=options.test_fraction,
            by=options.split,
            seed=seed,
            validation=validates,
            unit=options.unit,
            count=options.count,
            at=options.at,
        )
        validation = hold_out("validation", rest[0], train) if validates else None
        parts = Parts(train, validation, hold_out("test", rest[-1], train))
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(describe(parts), flush=True)
    return parts


def hold_out(name: str, part: datasets.Interactions, train: datasets.Interactions) -> HeldOut:
    """Leaves out users with no training row, whose embeddings are still random."""
    users = part.pairs[:, 0]
    is_known = np.isin(users, train.pairs[:, 0])
    if not is_known.any():
        raise ValueError(f"no user in the {name} part has a training row. Try --split last.")
    return HeldOut(name, part.pairs[is_known], len(users), len(np.unique(users[~is_known])))


def describe(parts: Parts) -> str:
    train = parts.train
    held_out = [part for part in (parts.validation, parts.test) if part is not None]
    lines = [
        f"{train.num_users:,} users, {train.num_items:,} items, "
        f"{len(train.pairs):,} training rows, "
        + ", ".join(f"{part.num_rows:,} {part.name} rows" for part in held_out)
    ]
    lines += [
        f"Left out of the {part.name} scores: {part.num_cold_users:,} users with no training row, "
        f"and their {part.num_rows - len(part.pairs):,} rows"
        for part in held_out
        if part.num_cold_users
    ]
    return "\n".join(lines)
