"""The whole recipe, from a log to a folder."""

import contextlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq import _arguments, _files, _optional, counting, datasets, serving
from tfrs_logq.next_item import _backtest, _features, _folder, _record, _report, _trial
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
    force: bool = False,
) -> Trained:
    """Trains a `models.SequenceEncoder` on each user's next basket, and weighs it against counts.

    It holds out the latest baskets, on which it chooses the epoch and the weights, and reports.
    Then it trains on all rows, and counts them.

    Args:
        log: The log.
        output: A folder for `serving.load`, which also gets the Keras model, as `model.keras`. If
            the run fails, an older folder stays whole. Otherwise that is kept, as `previous`.
        features: [num_items, F] numbers of any scale, as from `datasets.with_features`.
        warm_start: The folder of an earlier run, whose weights this one starts from. Only rows
            that the earlier model has not learnt are held out. It may be `output` too.
        settings: The model's size, and how it is trained.
        verbose: As in Keras: 0 for silence, 1 for a progress bar, 2 for a line for each epoch.
        force: Replaces `output` even if the log has less than half the rows of the run that wrote
            it. So it does if a warm run's log ends earlier, or its score is clearly worse.
    """
    baskets = datasets.baskets(log)
    folder, force = None if output is None else Path(output), _arguments.flag("force", force)
    if folder is not None:
        _folder.require_replaceable(folder, len(log.pairs), force)
        _files.require_writable(folder)
    _require_enough(log, baskets)
    settings = Settings() if settings is None else settings
    _arguments.instance("settings", settings, Settings, "a `next_item.Settings`")
    features = None if features is None else _features.whitened(features, log.num_items)
    source = None if warm_start is None else _record.model_file(warm_start)
    earlier = _record.NOTHING_LEARNT if source is None else _record.read(source)
    is_unlearnt, can_ask_repeats = earlier.unlearnt(log, baskets)
    if folder is not None and not force and earlier.ends_later(baskets) and not is_unlearnt.any():
        # No backtest could notice this, since no row is left to ask for.
        raise _folder.refusal(folder, "The log has no new row, and ends before the last run's")
    backtest = _backtest.hold_out(baskets, is_unlearnt, features is not None, settings.seed)

    _optional.require_keras("Training")
    from tfrs_logq.next_item import _model, _training

    if source is None:
        model, ids = _model.build(log, features, settings), None
    else:
        scratch = folder and _files.nearest(folder)
        model, ids = _model.build_from(source, log, features, settings, scratch)
    if folder is not None:
        _model.require_converters()
        _folder.require_savable(folder, model)
    trainer = _training.Trainer(model, baskets, settings, verbose)
    pairs = _record.pair_hashes(log, baskets)
    has_repeats = len(_record.distinct(pairs)) < len(pairs)
    weights, report = earlier.weights, None
    if backtest is not None:
        shop = None if source is None else _served_beside(source, force)
        scores_repeats = has_repeats and can_ask_repeats
        weights, report = _trial.run(trainer, baskets, backtest, scores_repeats, weights, shop)
    if folder is not None and report is not None and not force and (why := report.decline):
        raise _folder.refusal(folder, why)
    if verbose:
        print("Training on all rows.", flush=True)
    epochs = _FINAL_EPOCHS if source or backtest else _FIXED_EPOCHS
    trainer.train(np.ones(len(baskets.users), bool), min(epochs, settings.epochs))
    blend = _trial.blend(counting.count(baskets), weights, has_repeats)
    if folder is not None:
        with _folder.publishing(folder) as draft:
            counts = np.bincount(baskets.items, minlength=log.num_items)
            metadata = {"rows": len(log.pairs), "read_with": log.read_with}
            recommender = model.recommender(range(log.num_items), counts=counts)
            recommender.export(draft, format="onnx", blend=blend, metadata=metadata)
            model.save(draft / _folder.MODEL)
            _record.add_to(draft / _folder.MODEL, earlier.after(baskets, pairs, weights))
    new = report and report.new_items
    scores, popular = (_summary(new, name) for name in (_report.MODEL, _report.POPULAR))
    return Trained(model, scores, popular, new.num_users if new else 0, ids, report, blend)


def _served_beside(file: Path, force: bool) -> serving.Recommender | None:
    """The export of the run that wrote `file`. A forced run can do without a damaged one."""
    if file.name == _folder.MODEL and (file.parent / _folder.MANIFEST).exists():
        with contextlib.suppress(*[ValueError] if force else []):
            return serving.load(file.parent)
    return None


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
