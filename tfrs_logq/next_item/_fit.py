"""The whole recipe, from a log to a folder."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrs_logq import _arguments, _optional, datasets
from tfrs_logq.datasets._interactions import check_numbers
from tfrs_logq.datasets._order import require_known_order
from tfrs_logq.next_item import _features, _folder, _validation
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
        scores: `ndcg@10` and `coverage@10` on the held-out rows, from before it learnt them. None
            if there were too few.
        most_popular: The same for recommending the most popular items.
        num_held_out: How many rows the scores are over.
        ids: After a warm start, the numbers of `kept`, `new` and `dropped` items.
    """

    model: Any
    scores: dict[str, float] | None
    most_popular: dict[str, float] | None
    num_held_out: int
    ids: Any


def fit(
    log: datasets.Interactions,
    output: str | os.PathLike[str] | None = None,
    *,
    features: Any = None,
    warm_start: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
    verbose: int = 1,
) -> Trained:
    """Trains a `models.SequenceEncoder` to give each user's next item.

    It holds out each user's last item and stops early on those. Then it trains on all rows.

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
    _require_enough(log)
    settings = Settings() if settings is None else settings
    _arguments.instance("settings", settings, Settings, "a `next_item.Settings`")
    features = None if features is None else _features.whitened(features, log.num_items)
    source = None if warm_start is None else _folder.model_file(warm_start)
    learnt = np.zeros(0, np.uint64) if source is None else _folder.learnt_pairs(source)
    validation = _validation.hold_out(log, learnt, settings.seed)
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
    scores, most_popular, epochs = None, None, _FINAL_EPOCHS if source else _FIXED_EPOCHS
    if validation is not None:
        scores = _training.train_until_best(model, validation, settings, verbose)
        most_popular, epochs = validation.most_popular(), _FINAL_EPOCHS
    if verbose:
        print("Training on all rows.", flush=True)
    _training.train(model, log, settings, epochs=min(epochs, settings.epochs), verbose=verbose)
    if output is not None:
        learnt = None if learnt is None else np.union1d(learnt, _folder.pair_hashes(log))
        _folder.write(Path(output), model, _validation.item_counts(log), learnt)
    return Trained(model, scores, most_popular, len(validation.pairs) if validation else 0, ids)


def _require_enough(log: datasets.Interactions) -> None:
    users, items = check_numbers("log", log)
    require_known_order(log, "Predicting the next item")
    steps = len(np.unique(users * log.num_items + items)) - len(np.unique(users))
    if steps < _LEAST_STEPS:
        raise ValueError(
            f"The log is too small to learn from. It takes at least {_LEAST_STEPS} rows in which "
            f"a user goes on to a new item, and its {len(users):,} rows have {steps}."
        )
