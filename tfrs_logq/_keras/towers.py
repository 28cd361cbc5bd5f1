"""What it takes to run a user's item tower on [U] ids, whatever else it is used for."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from tfrs_logq._frameworks import Array, xp
from tfrs_logq._keras import internals, specs
from tfrs_logq._keras.platform import IS_KERAS_3, keras

Tower = Callable[..., Array]


def masks_zero(tower: Tower) -> bool:
    """Whether an `Embedding(mask_zero=True)` receives the tower's own input."""
    if isinstance(tower, keras.layers.Embedding):
        return bool(tower.mask_zero)
    return any(map(masks_zero, internals.first_layers(tower)))


def run(tower: Tower, ids: Array, training: bool | None, *, by_layer: bool = False) -> Array:
    if not isinstance(tower, keras.layers.Layer):
        return tower(ids)
    mode = {} if training is None else {"training": training}
    shape = _input_shape(tower)
    # Keras 3 ties a model to the rank that it first saw, which a sequence encoder may have set.
    takes_sequences = IS_KERAS_3 and shape[1:] not in ((), (1,))
    if type(tower) is keras.Sequential and (takes_sequences or (by_layer and not shape)):
        for layer in tower.layers:
            ids = layer(ids, **mode)
        return ids
    if takes_sequences:
        raise ValueError(
            f"`item_tower` must take [U] ids, but its input has shape {shape}. To share it with a "
            "sequence encoder, make it a `Sequential` or a layer, or share the layers inside it."
        )
    return tower(ids, **mode)


def _input_shape(tower: Any) -> tuple[int | None, ...]:
    inputs = getattr(tower, "inputs", None) if isinstance(tower, keras.Model) else None
    return tuple(inputs[0].shape) if inputs else ()


def build_for(tower: Tower, inputs: specs.Nest) -> None:
    """Makes a query tower's variables."""
    internals.build_declared(tower)
    specs.dry_run(lambda x: tower(x, training=False), inputs)


def build(tower: Tower, dtypes: tuple[str, ...] = ("int64", "string")) -> None:
    """Makes the tower's variables, which Keras 3 does only for what a model's `call` reaches."""
    internals.build_declared(tower)
    for dtype in dtypes:
        if all(layer.built for layer in internals.layers_of(tower) if not _is_sequential(layer)):
            return
        # A tower that fails here fails again, and says why, in its first real call.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            specs.dry_run(lambda ids: run(tower, ids, False, by_layer=True), specs.Spec((), dtype))
            return


def _is_sequential(layer: object) -> bool:
    return type(layer) is keras.Sequential


def _normalisations(tower: Tower) -> list[Any]:
    return [x for x in internals.layers_of(tower) if isinstance(x, keras.layers.BatchNormalization)]


def needs_rows(tower: Tower) -> bool:
    """The mean and the variance of no rows are NaN."""
    return bool(_normalisations(tower))


@contextlib.contextmanager
def learning_only_if(condition: Array, tower: Tower, training: bool | None) -> Iterator[None]:
    """Undoes what the block does to the tower's batch statistics, unless `condition` holds."""
    layers = [] if training is False else _normalisations(tower)
    held = [(layer, name) for layer in layers for name in ("moving_mean", "moving_variance")]
    before = [xp.asarray(getattr(layer, name)) * 1 if layer.built else None for layer, name in held]
    yield
    for (layer, name), old in zip(held, before, strict=True):
        if layer.built:
            variable = getattr(layer, name)
            if old is None:
                old = getattr(layer, f"{name}_initializer")(variable.shape, variable.dtype)
            variable.assign(xp.where(condition, xp.asarray(variable), old))
