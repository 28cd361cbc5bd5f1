"""The whole recipe, from a log to a folder."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq import _arguments, _optional, counting, datasets
from tfrs_logq.next_item import _backtest, _features, _folder, _ranking, _report
from tfrs_logq.next_item._backtest import Backtest, Case
from tfrs_logq.next_item._report import Report
from tfrs_logq.next_item._settings import Settings

_LEAST_STEPS = 100
# After early stopping, or after a warm start with nothing to validate on.
_FINAL_EPOCHS = 3
# From scratch, with nothing to validate on.
_FIXED_EPOCHS = 10


class Trained(NamedTuple):
    """What `fit` returns.

    Attributes:
        model: The `models.TwoTower`, which has learnt every row of the log.
        scores: `ndcg@10` and `coverage@10` of the report's lists of new items, or None.
        most_popular: The same for recommending the most popular items.
        num_held_out: How many users those scores are over.
        ids: After a warm start, the numbers of `kept`, `new` and `dropped` items.
        report: The backtest, from before the model learnt the held-out rows. None if too few users
            could be held out.
        blend: The counts of the whole log, and their weights.
    """

    model: Any
    scores: dict[str, float] | None
    most_popular: dict[str, float] | None
    num_held_out: int
    ids: Any
    report: Report | None
    blend: counting.Blend


def fit(
    log: datasets.Interactions,
    output: str | os.PathLike[str] | None = None,
    *,
    features: Any = None,
    warm_start: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
    verbose: int = 1,
) -> Trained:
    """Trains a `models.SequenceEncoder` on each user's next basket, and weighs it against counts.

    It holds out the latest baskets, on which it chooses the epoch and the weights, and reports.
    Then it trains on all rows, and counts them.

    Args:
        log: The log.
        output: A folder for `serving.load`, which also gets the Keras model, as `model.keras`. If
            the run fails, an older folder stays whole.
        features: [num_items, F] numbers of any scale, as from `datasets.with_features`.
        warm_start: The folder of an earlier run, whose weights this one starts from. Only rows
            that the earlier model has not learnt are held out. It may be `output` too.
        settings: The model's size, and how it is trained.
        verbose: As in Keras: 0 for silence, 1 for a progress bar, 2 for a line for each epoch.
    """
    baskets = datasets.baskets(log)
    _require_enough(log, baskets)
    settings = Settings() if settings is None else settings
    _arguments.instance("settings", settings, Settings, "a `next_item.Settings`")
    features = None if features is None else _features.whitened(features, log.num_items)
    source = None if warm_start is None else _folder.model_file(warm_start)
    earlier = _folder.NOTHING_LEARNT if source is None else _folder.read_record(source)
    pairs = _folder.pair_hashes(log, baskets)
    is_unlearnt = earlier.is_unlearnt(baskets, pairs)
    backtest = _backtest.hold_out(baskets, is_unlearnt, features is not None, settings.seed)
    if output is not None:
        _folder.require_writable(Path(output))

    _optional.require_keras("Training")
    from tfrs_logq.next_item import _model, _training

    if output is not None:
        _model.require_converters()
    if source is None:
        model, ids = _model.build(log, features, settings), None
    else:
        model, ids = _model.build_from(source, log, features, settings)
    trainer = _training.Trainer(model, baskets, settings, verbose)
    has_repeats = len(_folder.distinct(pairs)) < len(pairs)
    weights, report = dict(earlier.weights), None
    if backtest is not None:
        # If all that is known of an earlier run is its pairs, no repeat can be a target.
        goes_by_time = baskets.times is not None and earlier.latest_time is not None
        scores_repeats = has_repeats and (source is None or goes_by_time)
        weights, report = _run_backtest(trainer, model, baskets, backtest, scores_repeats, weights)
    if verbose:
        print("Training on all rows.", flush=True)
    epochs = _FINAL_EPOCHS if source or backtest else _FIXED_EPOCHS
    trainer.train(np.ones(len(baskets.users), bool), min(epochs, settings.epochs))
    blend = _blend(counting.count(baskets), weights, has_repeats)
    if output is not None:
        record = earlier.after(baskets, pairs, weights)
        _folder.write(Path(output), model, baskets, blend, record)
    new = report and report.new_items
    scores, popular = (_summary(new, name) for name in (_report.MODEL, _report.POPULAR))
    return Trained(model, scores, popular, new.num_users if new else 0, ids, report, blend)


def _run_backtest(
    trainer: Any,
    model: Any,
    baskets: datasets.Baskets,
    backtest: Backtest,
    scores_repeats: bool,
    earlier_weights: dict[str, counting.Weights],
) -> tuple[dict[str, counting.Weights], Report | None]:
    choosing = _backtest.by_kind(backtest.choosing, scores_repeats)
    # The counts find the repeats, so the tower is judged by the new items, if most users have one.
    kind = "new_items"
    if 2 * len(choosing.get(kind, ())) < len(backtest.choosing):
        kind = "with_repeats"
    cases = choosing.get(kind, backtest.choosing)
    trainer.train(
        backtest.is_trained,
        trainer.settings.epochs,
        lambda: _tower_score(model, cases, backtest.is_known, kind == "new_items"),
    )
    counts, weights = counting.count(baskets.where(backtest.is_trained)), dict(earlier_weights)
    is_large = len(backtest.choosing) + len(backtest.reported) >= _backtest.ENOUGH_USERS
    for kind, cases in choosing.items():
        if is_large or kind not in weights:
            cosines = _ranking.cosines(model, cases, backtest.is_known)
            triples = ((own, *case) for own, case in zip(cosines, cases, strict=True))
            weights[kind] = counting.choose_weights(
                counts, triples, exclude_seen=kind == "new_items"
            )
    blend = _blend(counts, weights, scores_repeats)
    parts = {
        kind: _report.compare(model, blend, kind, cases, backtest.is_known)
        for kind, cases in _backtest.by_kind(backtest.reported, scores_repeats).items()
    }
    return weights, Report(backtest.cut, **parts) if parts else None


def _tower_score(model: Any, cases: list[Case], is_known: np.ndarray, exclude_seen: bool) -> float:
    lists = []
    for scores, case in zip(_ranking.cosines(model, cases, is_known), cases, strict=True):
        if exclude_seen:
            scores[case.history.items] = -np.inf
        lists.append(_ranking.best_rows(scores, _ranking.K))
    return float(_ranking.ndcg(lists, cases).mean())


def _blend(
    counts: counting.Counts, weights: dict[str, counting.Weights], has_repeats: bool
) -> counting.Blend:
    safe = counting.SAFE_WEIGHTS
    new_items = weights.get("new_items", safe._replace(seen=0, own=0, own_recent=0))
    with_repeats = weights.get("with_repeats", safe) if has_repeats else new_items
    return counting.Blend(counts, new_items, with_repeats)


def _summary(part: Any, method: str) -> dict[str, float] | None:
    score = part and part.scores[method]
    return score and {"ndcg@10": score.ndcg, "coverage@10": score.coverage}


def _require_enough(log: datasets.Interactions, baskets: datasets.Baskets) -> None:
    per_user = np.bincount(baskets.users)
    if (steps := len(log.pairs) - np.count_nonzero(per_user)) < _LEAST_STEPS:
        raise ValueError(
            f"The log is too small to learn from. It takes at least {_LEAST_STEPS} rows that are "
            f"not a user's first, and its {len(log.pairs):,} rows have {steps}."
        )
    returning = np.count_nonzero(per_user > 1)
    if baskets.times is not None and returning < _backtest.LEAST_USERS:
        raise ValueError(
            f"Only {returning} users have rows at two different times, and it takes "
            f"{_backtest.LEAST_USERS} to learn what comes next. If the rows are oldest first and "
            'their order is what counts, load the log with time_column="" (--time-column "").'
        )
