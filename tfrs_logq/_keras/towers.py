"""What it takes to build a user's item tower and to run it on [U] ids, whatever else it is for."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfrs_logq._frameworks import Array, context, xp
from tfrs_logq._keras import feeds, internals, specs
from tfrs_logq._keras.platform import IS_KERAS_3, keras

Tower = Callable[..., Array]


class FirstTable(NamedTuple):
    """What is known of the table that takes the tower's own input as its row numbers."""

    num_rows: int | None = None
    padding_id: int | None = None


def first_table(tower: Tower) -> FirstTable:
    module = getattr(tower, "module", None)
    while type(module).__name__ == "Sequential" and len(module or ()):
        module = next(iter(module or ()))
    if type(module).__name__ == "Embedding":
        return FirstTable(*(getattr(module, name) for name in ("num_embeddings", "padding_idx")))
    # Looking into a subclass builds it, which may have to wait for the `adapt` of its lookups.
    is_subclass = type(tower) is not keras.Sequential and not getattr(tower, "inputs", None)
    if is_subclass and any(hasattr(layer, "adapt") for layer in _unbuilt(tower)):
        return FirstTable()
    with _trying(tower):
        found = feeds.find(tower, specs.Spec((), "int64"))
    return FirstTable(
        min((feed.num_rows for feed in found), default=None),
        next((feed.padding_id for feed in found if feed.padding_id is not None), None),
    )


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


def run_for(owner: Any, tower: Tower, ids: Array, training: bool | None) -> Array:
    """`run` within the call of the layer `owner`."""
    running = context.running_tower(owner, internals.layers_of(tower), training)
    with running as to_tower, internals.dropped_losses() as dropped:
        vectors = run(tower, to_tower(ids), training)
    if any(map(xp.needs_gradient, dropped)):
        raise ValueError(
            "`item_tower` adds a loss, as an activity regulariser does, but Keras would drop it "
            "here, as it does in `compute_loss` on JAX. Use `models.TwoTower`, or call the layer "
            "in your model's `call`, with `add_loss`. `stateless_call` needs `return_losses=True`."
        )
    return vectors


def _trying(tower: Tower) -> contextlib.AbstractContextManager[object]:
    """For a call on placeholders."""
    return context.running_tower(None, internals.layers_of(tower), False)


def _input_shape(tower: Any) -> tuple[int | None, ...]:
    inputs = getattr(tower, "inputs", None) if isinstance(tower, keras.Model) else None
    return tuple(inputs[0].shape) if inputs else ()


def build(
    tower: Tower, dtypes: tuple[str, ...] = ("int64", "string"), by_layer: bool = True
) -> None:
    """Makes the tower's variables, which Keras 3 does only for what a model's `call` reaches."""
    internals.build_declared(tower)
    on_ids = functools.partial(run, tower, training=False, by_layer=by_layer)
    for dtype in dtypes:
        if not _unbuilt(tower):
            return
        # A tower that fails here fails again, and says why, in its first real call.
        with contextlib.suppress(Exception), warnings.catch_warnings(), _trying(tower):
            warnings.simplefilter("ignore")
            specs.dry_run(on_ids, specs.Spec((), dtype))
            return


def _unbuilt(tower: Tower) -> list[Any]:
    parts = internals.layers_of(tower)
    return [part for part in parts if not part.built and type(part) is not keras.Sequential]


def build_when_loaded(tower: Tower) -> None:
    """Keras 3 silently loads nothing into an unbuilt `Embedding`, which it may find before us."""
    for layer in _unbuilt(tower):
        vars(layer)["load_own_variables"] = functools.partial(_build_and_load, tower, layer)


def _build_and_load(tower: Tower, layer: Any, store: Mapping[str, Any]) -> None:
    build(tower)
    if not layer.built and len(store.keys()):
        raise ValueError(
            f"The file has weights for {layer.name!r} in `item_tower`, which is not built yet and "
            "cannot be run on ids. Adapt its lookups, and call it once, before you load."
        )
    type(layer).load_own_variables(layer, store)
