"""Copies a built tower in memory, with no config and no file."""

import copy
import functools
import types
from collections.abc import Mapping
from typing import Any

from tfrs_logq._keras import feeds, internals, tables
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import training


def frozen_copy(tower: Any) -> Any:
    """New layers with new weights. What never changes in place, such as a vocabulary, is shared."""
    return _Copier().copied(tower)


def wraps_torch_module(layer: Any) -> bool:
    return isinstance(layer, getattr(keras.layers, "TorchModuleWrapper", ()))


class _Copier:
    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def copied(self, value: Any) -> Any:
        """`value` itself, unless it is or holds a layer or a weight."""
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, keras.metrics.Metric):
            return value
        if isinstance(value, keras.layers.Layer):
            return self._layer(value)
        if isinstance(value, getattr(keras, "Operation", ())):
            return internals.unconnected_copy(value)
        if isinstance(value, Mapping | list | tuple):
            return self._container(value)
        if isinstance(value, types.MethodType) and isinstance(value.__self__, keras.layers.Layer):
            return types.MethodType(value.__func__, self.copied(value.__self__))
        if isinstance(value, functools.partial):
            parts = value.func, value.args, value.keywords
            function, args, keywords = new = self.copied(parts)
            return value if new is parts else functools.partial(function, *args, **keywords)
        return self._function(value) if isinstance(value, types.FunctionType) else value

    def _layer(self, layer: Any) -> Any:
        if wraps_torch_module(layer):
            twin = keras.layers.TorchModuleWrapper(copy.deepcopy(layer.module), name=layer.name)
            return self._copies.setdefault(id(layer), twin)
        is_graph = internals.is_graph(layer)
        if is_graph:
            twin = keras.models.clone_model(layer, clone_function=self.copied)
        else:
            twin = internals.blank_like(layer)
        self._copies[id(layer)] = twin
        if is_graph and type(twin) is type(layer) and "keras." in type(layer).__module__:
            return twin
        twin.__class__ = type(layer)
        for weight in internals.own_weights(layer):
            self._copies[id(weight)] = internals.add_frozen_like(twin, weight, training.copy_of)
        for name, value in internals.own_attributes(layer).items():
            if is_graph and hasattr(twin, name):
                continue
            if (new := self.copied(value)) is not value or internals.is_tracked(layer, name):
                setattr(twin, name, new)
            else:
                vars(twin)[name] = value
        if feeds.is_id_embedding(layer):
            tables.declare(twin)
        return twin

    def _container(self, container: Any) -> Any:
        is_mapping = isinstance(container, Mapping)
        old = list(container.values() if is_mapping else container)
        new = [part if isinstance(part, str | int) else self.copied(part) for part in old]
        if all(a is b for a, b in zip(old, new, strict=True)):
            return container
        if is_mapping:
            return dict(zip(container, new, strict=True))
        if hasattr(container, "_make"):
            return container._make(new)
        return tuple(new) if isinstance(container, tuple) else new

    def _function(self, function: Any) -> Any:
        """A closure such as `lambda x: self.dense(x)` would go on reading the live weights."""
        cells = function.__closure__ or ()
        held = [_content(cell) for cell in cells]
        if not any(map(_reaches_weights, held)):
            return function
        closure = tuple(
            types.CellType(self.copied(x)) if _reaches_weights(x) else cell
            for x, cell in zip(held, cells, strict=True)
        )
        twin = types.FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, closure
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin


def _reaches_weights(value: object) -> bool:
    if isinstance(value, functools.partial):
        value = value.func, value.args, value.keywords
    if isinstance(value, Mapping | list | tuple):
        return any(map(_reaches_weights, value.values() if isinstance(value, Mapping) else value))
    owner = value.__self__ if isinstance(value, types.MethodType) else value
    return isinstance(owner, keras.layers.Layer) and bool(owner.weights)


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None
