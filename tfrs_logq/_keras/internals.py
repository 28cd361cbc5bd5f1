"""Every use of a private part of Keras or TFRS.

`tests/_keras/test_internals.py` has a test for each, so that an upgrade fails there and by name.
"""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from tfrs_logq._frameworks import Array, context, xp
from tfrs_logq._keras.platform import IS_KERAS_3, keras


def corpus_lacks_ids(metric: keras.layers.Layer) -> bool:
    """True where TFRS numbered a metric's corpus itself, so that its ids are only row numbers."""
    index = getattr(metric, "_candidates", None)
    kinds = {kind.__name__ for kind in type(index).__mro__}
    if "Streaming" in kinds:
        corpus = getattr(index, "_candidates", None)
        return corpus is not None and not isinstance(corpus.element_spec, tuple)
    ids = getattr(index, "_identifiers", None)
    if "BruteForce" not in kinds or ids is None or xp.dtype(ids) != "int32":
        return False
    with context.outside_graph():
        return ids.numpy().tolist() == list(range(ids.shape[0]))


def _of_keras_3(module: str) -> Any:
    return importlib.import_module(f"keras.src.backend.common.{module}")


def keras_mask(tensor: Any) -> Array | None:
    if IS_KERAS_3:
        return _of_keras_3("masking").get_keras_mask(tensor)
    return getattr(tensor, "_keras_mask", None)


def set_keras_mask(tensor: Array, mask: Array | None) -> None:
    if IS_KERAS_3:
        _of_keras_3("masking").set_keras_mask(tensor, mask)
    else:
        tensor._keras_mask = mask


def stateless_call() -> Any:
    """The scope of the stateless call that is running, as in each step of `fit` on JAX, or None."""
    return _of_keras_3("stateless_scope").get_stateless_scope() if IS_KERAS_3 else None


@contextlib.contextmanager
def dropped_losses() -> Iterator[list[Array]]:
    """After the block, lists the losses that layers added in it and that Keras will not see."""
    scope, dropped = stateless_call(), list[Array]()
    if scope is None or scope.collect_losses:
        yield dropped
        return
    kept, scope.losses, scope.collect_losses = scope.losses, dropped, True
    try:
        yield dropped
    finally:
        scope.losses, scope.collect_losses = kept, False


def layers_of(tower: Any) -> list[Any]:
    """A layer and all that it holds, at any depth. Nothing for a plain function."""
    return list(tower._flatten_layers()) if isinstance(tower, keras.layers.Layer) else []


def build_declared(model: Any) -> None:
    """Builds each `Sequential` in it for its own `Input`, which loading puts off until later."""
    for layer in reversed(layers_of(model)):
        if IS_KERAS_3 and isinstance(layer, keras.Sequential) and not layer.built:
            layer._maybe_rebuild()


def is_loading() -> bool:
    """Whether Keras 3 is making a model from a `.keras` file."""
    state = _of_keras_3("global_state")
    return state.get_global_attribute("shared_objects/id_to_obj_map") is not None


def calls_of_shared_layer(config: dict[str, Any]) -> int:
    """How often Keras 3, while it loads a file, has called the layer of this config so far."""
    library = importlib.import_module("keras.src.saving.serialization_lib")
    layer = library.get_shared_object(config.get("shared_object_id"))
    return 0 if layer is None else len(layer._inbound_nodes)


def compile_divides_by_replicas(loss: keras.losses.Loss) -> bool:
    """Keras 2's `compile` flags a loss whose mean it then divides by the number of replicas."""
    return bool(getattr(loss, "_allow_sum_over_batch_size", False))


def forget_metrics(layer: keras.layers.Layer) -> None:
    """Keeps Keras from listing the metrics that `layer` holds. Files still find them there."""
    layer._metrics.clear()


def pass_arguments_unchanged(layer: keras.layers.Layer) -> None:
    """Keras 3 would convert a layer's arguments, and refuse those that are no tensors."""
    if IS_KERAS_3:
        layer._convert_input_args = False
        layer._allow_non_tensor_positional_args = True


def is_functional(layer: Any) -> bool:
    """Whether its `call` is that of a graph of layers."""
    return type(layer).call.__qualname__ == "Functional.call"


def calls_on_inputs(model: keras.Model) -> list[tuple[Any, Any]]:
    """Each layer that is called on an input of a functional model, with its first argument."""
    calls = [
        (node.operation, node.arguments.args, node.arguments.kwargs)
        if IS_KERAS_3
        else (node.layer, node.call_args, node.call_kwargs)
        for tensor in model.inputs
        for node in tensor._keras_history[0]._outbound_nodes
    ]
    return [(layer, [*args, *kwargs.values()][0]) for layer, args, kwargs in calls]


@contextlib.contextmanager
def replacing_calls(layers: list[Any], make: Callable[[Any], Callable[..., Any]]) -> Iterator[None]:
    """In this block, Keras runs `make(layer)` in place of each layer's `call`."""
    plain = [layer for layer in layers if "call" not in vars(layer)]
    try:
        for layer in plain:
            vars(layer)["call"] = functools.wraps(layer.call)(make(layer))
        yield
    finally:
        for layer in plain:
            vars(layer).pop("call", None)


@contextlib.contextmanager
def without_cudnn(tower: Any) -> Iterator[None]:
    """Beside a GPU, TensorFlow's recurrent layers would use an operation that ONNX lacks."""
    switch = "use_cudnn" if IS_KERAS_3 else "_could_use_gpu_kernel"
    held = [(layer, vars(layer)[switch]) for layer in layers_of(tower) if switch in vars(layer)]
    try:
        for layer, _ in held:
            vars(layer)[switch] = False
        yield
    finally:
        for layer, value in held:
            vars(layer)[switch] = value


def index_in(optimizer: Any, weight: Any) -> int:
    """Its place among those that `optimizer` was built for, also for one replica's copy of it."""
    if IS_KERAS_3:
        return optimizer._get_variable_index(weight)
    return optimizer._index_dict[optimizer._var_key(weight)]


def build_adam(adam: Any, weights: Any, add_slots: Callable[[Any], Any]) -> None:
    """`Adam.build`, with the two variables from `add_slots` as each weight's moments."""
    super(keras.optimizers.Adam, adam).build(weights)
    adam._momentums, adam._velocities, adam._built = [], [], True
    for first, second in map(add_slots, weights):
        adam._momentums.append(first)
        adam._velocities.append(second)


def add_slot(optimizer: Any, table: Any, name: str, shape: tuple[int, ...]) -> Any:
    """Zeros on the table's devices. State for each row is split as the table is."""
    if not IS_KERAS_3:
        return optimizer.add_variable_from_reference(table, name, shape)
    options = {}
    if (layout := getattr(table, "_layout", None)) is not None:
        axes = (layout.axes[0], None, None) if len(shape) == 3 else (None,)
        options["layout"] = keras.distribution.TensorLayout(axes, layout.device_mesh)
    name = f"{table.path.replace('/', '_')}_{name}"
    return optimizer.add_variable(shape, dtype=table.dtype, name=name, **options)


def optimizer_of(optimizer: Any, weight: Any) -> Any:
    """The one that updates `weight`, inside any loss scaler and `MultiOptimizer`."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return optimizer._optimizer_map(weight) if hasattr(optimizer, "_optimizer_map") else optimizer


def adam_moments(adam: Any, index: int) -> tuple[Any, Any]:
    return adam._momentums[index], adam._velocities[index]


def is_decayed(optimizer: Any, weight: Any) -> bool:
    return optimizer.weight_decay is not None and optimizer._use_weight_decay(weight)


def is_graph(layer: Any) -> bool:
    """Whether it is a `Sequential` or a functional model, or a subclass of one."""
    return any(kind.__name__ in ("Functional", "Sequential") for kind in type(layer).__mro__)


def own_weights(layer: keras.layers.Layer) -> list[Any]:
    """Those that belong to no layer inside it, in the order in which they are saved."""
    if IS_KERAS_3:
        return [*layer._trainable_variables, *layer._non_trainable_variables]
    weights = [*layer._trainable_weights, *layer._non_trainable_weights]
    # An adapted lookup also lists a handle of its vocabulary.
    return [weight for weight in weights if hasattr(weight, "assign")]


def own_attributes(layer: keras.layers.Layer) -> dict[str, Any]:
    """Its settings, parts and weights, without the lists in which Keras keeps track of them."""
    held = {**vars(layer), **vars(layer).get("_modules", {})}
    tracking = _tracking_attributes(_base_of(layer))
    return {k: v for k, v in held.items() if k not in tracking and not k.startswith("_self_")}


def is_tracked(layer: keras.layers.Layer, name: str) -> bool:
    """Whether a SavedModel holds this attribute, as it does a lookup's hash table."""
    return name in vars(layer).get("_self_unconditional_dependency_names", ())


def _base_of(layer: keras.layers.Layer) -> Any:
    return keras.Model if isinstance(layer, keras.Model) else keras.layers.Layer


@functools.cache
def _tracking_attributes(base: Any) -> set[str]:
    held = vars(base(name="blank"))
    names = {name for name, value in held.items() if not isinstance(value, int | str | None)}
    later = {"_obj_reference_counts_dict", "_torch_params", "load_own_variables"}
    return names - {"_auto_config", "_call_spec"} | later


def blank_like(layer: keras.layers.Layer) -> Any:
    """An instance of its class, for which only Keras's own constructor has run."""
    blank = object.__new__(type(layer))
    _base_of(layer).__init__(blank, name=layer.name, dtype=layer.dtype_policy)
    return blank


def unconnected_copy(operation: Any) -> Any:
    """Of a Keras 3 operation, for another graph."""
    twin = object.__new__(type(operation))
    vars(twin).update(vars(operation), _inbound_nodes=[], _outbound_nodes=[])
    return twin


def add_frozen_like(layer: keras.layers.Layer, weight: Any, value_of: Callable[[Any], Any]) -> Any:
    """A new weight of `layer`, which mixed precision treats as it does `weight`."""
    if IS_KERAS_3:
        cast = {"autocast": weight._autocast}
    else:
        cast = {"experimental_autocast": type(weight).__name__.startswith("AutoCast")}
    return layer.add_weight(
        name=weight.name.split(":")[0],
        shape=weight.shape,
        dtype=weight.dtype,
        initializer=lambda shape, dtype=None: value_of(weight),
        trainable=False,
        **cast,
    )


def declare_vocabulary(lookup: Any, words: list[Any] | None) -> None:
    """Makes an adapted lookup save `words` in its config, or with None in a file again."""
    has_weights = words is not None and lookup.output_mode == "tf_idf"
    weights = lookup.idf_weights_const.numpy().tolist() if has_weights else None
    vars(lookup).update(input_vocabulary=words, input_idf_weights=weights)
