"""The model of the recipe, fresh or from yesterday's."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrs_logq import datasets, frequency, layers, models, optimizers
from tfrs_logq._keras import converters
from tfrs_logq._keras.platform import keras
from tfrs_logq.next_item import _record
from tfrs_logq.next_item._settings import Settings
from tfrs_logq.next_item._training import batch_positions

_NUM_UNIFORM = 512
_BETA_2 = 0.98
_WARM_SHARE = 0.5
# `LazyAdam` takes at most a twentieth of a weight in a step.
_LEAST_DECAY_STEPS = 20


def build(
    log: datasets.Interactions, features: NDArray | None, settings: Settings
) -> models.TwoTower:
    """It is compiled."""
    own: Any = settings.for_log(log)
    items = layers.IdEmbedding(
        log.item_ids, own.width, features=features, normalize=True, name="items"
    )
    encoder = models.SequenceEncoder(items, own.length, blocks=own.blocks, dropout=own.dropout)
    # The trainer counts each epoch's targets into it.
    counts = frequency.ItemFrequency(name="item_counts")
    sampling = {"negatives": "mixed", "num_uniform": _NUM_UNIFORM, "seed": own.seed}
    model = models.TwoTower(encoder, items, counts, temperature=own.temperature, **sampling)
    steps = own.decay_epochs * len(log.pairs) / batch_positions(len(log.pairs))
    decay = 1 / (own.learning_rate * max(steps, _LEAST_DECAY_STEPS))
    optimizer = optimizers.LazyAdam(own.learning_rate, own.momentum, _BETA_2, weight_decay=decay)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "mean_scale"])
    model.compile(optimizer)
    return model


def build_from(
    file: Path, log: datasets.Interactions, features: Any, settings: Settings, scratch: Path | None
) -> tuple[models.TwoTower, Any]:
    """The warm model, and the numbers of kept, new and dropped items.

    It starts between yesterday's weights and fresh ones, since a model that only ever goes on
    falls behind, night after night. `scratch` is a folder with room for a copy of `file`.
    """
    try:
        with _record.left_out(file, scratch) as copy:
            earlier = keras.models.load_model(copy, compile=False)
        encoder, had = earlier.query_tower, earlier.item_tower.get_config()["num_features"]
        if had != (has := 0 if features is None else features.shape[1]):
            raise ValueError(
                f"It had {had} columns of features, and this has {has}. Give it the product table "
                "again (--features), or train from scratch once if that has changed."
            )
        sizes = {"length": encoder.length, "width": encoder.items.width, "blocks": encoder.blocks}
        model = build(log, features, settings.filled(sizes))
        fresh = [np.array(weight.numpy()) for weight in model.trainable_weights]
        ids = models.warm_start(model, earlier)["items"]
    except (ValueError, TypeError, KeyError, AttributeError, OSError) as error:
        raise ValueError(f"This run cannot start from {file}. {error}") from error
    for weight, start in zip(model.trainable_weights, fresh, strict=True):
        weight.assign(_WARM_SHARE * weight.numpy() + (1 - _WARM_SHARE) * start)
    return model, ids


def require_converters() -> None:
    """Before the training that a missing package would waste."""
    with converters.converting():
        pass
