"""State that `state_dict` and `to` reach, and that no optimizer sees.

It is in no buffer, since DDP would overwrite each process's own with the first one's in every step.
"""

import contextlib
import dataclasses
import functools
from typing import Any

import keras
import numpy as np
import torch

from tfrs_logq import _callers
from tfrs_logq._frameworks.common import variables as common
from tfrs_logq._frameworks.common.private import in_symbolic_scope
from tfrs_logq._frameworks.records import Array
from tfrs_logq._frameworks.torch import arrays as xp
from tfrs_logq._frameworks.torch import private

# Part of the keys in a `state_dict`, and so a saved format.
_STORED, _WEIGHTS = "_stored", "weights"


class _Tensors(private.MovedOnly):
    def __init__(self) -> None:
        super().__init__()
        self.device = keras.ops.zeros(()).device

    @property
    def held(self) -> dict[str, Array]:
        """They are attributes, by which `torch.distributed.checkpoint` finds a key's value."""
        return {name: value for name, value in vars(self).items() if torch.is_tensor(value)}

    def place(self, name: str, value: Array) -> None:
        fits = value.dtype != torch.float64 or xp.has_float64(self.device)
        setattr(self, name, value.to(self.device if fits else "cpu"))

    def move(self, device: torch.device) -> None:
        self.device = device
        for name, value in self.held.items():
            self.place(name, value)


@dataclasses.dataclass(eq=False)
class Cell:
    tensors: _Tensors
    path: str
    resizable: bool

    @property
    def name(self) -> str:
        return self.path.partition("/")[2]

    @property
    def value(self) -> Array:
        return getattr(self.tensors, self.name)


class Store(common.Store):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._tensors = _Tensors()
        layer.add_module(_STORED, self._tensors)
        layer.register_state_dict_post_hook(_save_state)
        layer.register_load_state_dict_pre_hook(_load_state)

    def add(self, path: str, value: np.ndarray, resizable: bool) -> Cell:
        cell = Cell(self._tensors, path, resizable)
        self._tensors.place(cell.name, torch.from_numpy(value.copy()))
        get, put = functools.partial(to_numpy, cell), functools.partial(load, cell)
        self._leaves.append(common.Leaf(path, functools.partial(read, cell), get, put))
        return cell

    def exclusive(self, name: str, *inputs: Array) -> contextlib.AbstractContextManager[object]:
        if private.is_in_backward_pass():
            raise ValueError(
                f"{name} changes its state in every call, and `torch.utils.checkpoint` repeats the "
                "call in the backward pass, which would give wrong gradients. Put the checkpoint "
                "inside the tower, not round the layer."
            )
        return contextlib.nullcontext()


def _save_state(layer: Any, state: dict[str, Array], prefix: str, metadata: Any) -> None:
    held = getattr(layer, _STORED).held
    state.update({f"{prefix}{_STORED}.{name}": value for name, value in held.items()})


def _load_state(layer: Any, state: dict[str, Array], prefix: str, *rest: Any) -> None:
    """Hands a `state_dict` to the layer, which checks it and gives the tensors their sizes."""
    _metadata, _strict, missing, *_ = rest
    own = f"{prefix}{_STORED}."
    # Format 1 holds the state as Keras variables, and a Keras model repeats those of its layers.
    if old := [key for key in state if key.startswith(prefix + private.KERAS_PREFIX)]:
        state.update({own + key.rpartition("/")[2]: state.pop(key) for key in old})
        endings = tuple(key.removeprefix(prefix) for key in old)
        root = _callers.module_being_loaded()
        root.register_load_state_dict_post_hook(functools.partial(_excuse_repeats, endings))
    keys = {name: own + name for name in getattr(layer, _STORED).held}
    missing += [key for key in keys.values() if key not in state]
    if stored := {name: xp.to_numpy(state.pop(key)) for name, key in keys.items() if key in state}:
        layer.load_own_variables(stored)


def _excuse_repeats(endings: tuple[str, ...], root: Any, report: Any) -> None:
    report.unexpected_keys[:] = [key for key in report.unexpected_keys if not key.endswith(endings)]


def read(variable: Cell) -> Array:
    return xp.asarray(variable.value)


def take(variable: Cell, positions: Array) -> Array:
    table = variable.value
    return xp.asarray(xp.take(table, positions.to(table.device)))


def find(variable: Cell, wanted: Array) -> Array:
    return xp.asarray(xp.find(variable.value, wanted.to(variable.value.device)))


def length(variable: Cell) -> int:
    return len(variable.value)


def shape(variable: Cell) -> tuple[int | None, ...]:
    return (None,) if variable.resizable else tuple(variable.value.shape)


def to_numpy(variable: Cell) -> np.ndarray:
    return xp.to_numpy(variable.value)


def load(variable: Cell, value: np.ndarray) -> None:
    new = np.array(xp.to_numpy(value), xp.dtype(variable.value))
    variable.tensors.place(variable.name, torch.from_numpy(new))


def _cast_for(table: Array, values: Array) -> Array:
    # In two steps, because the device that they come from may lack the dtype.
    return values.detach().to(table.device).to(table.dtype)


def assign(variable: Cell, value: Array) -> None:
    if not in_symbolic_scope():
        variable.value.copy_(_cast_for(variable.value, value))


def scatter(variable: Cell, positions: Array, values: Array) -> None:
    if not in_symbolic_scope():
        table = variable.value
        table.index_put_((positions.to(table.device),), _cast_for(table, values))


def adopted(value: Any) -> Any:
    if not isinstance(value, torch.nn.Parameter):
        return value
    return keras.Variable(value, trainable=value.requires_grad)


def list_weights(layer: Any, parts: list[Any]) -> None:
    # A module in a `Sequential` or a functional model is otherwise out of reach of `eval` and `to`.
    reached = set(layer.modules())
    wrappers = [x for x in parts if isinstance(x, keras.layers.TorchModuleWrapper)]
    if hidden := [x for x in wrappers if x not in reached]:
        layer.add_module("_wrapped", torch.nn.ModuleList(hidden))
    listed = {id(x) for key, x in layer.named_parameters() if private.KERAS_PREFIX not in key}
    values = enumerate(variable.value for variable in layer.variables)
    private.set_parameters(layer, {str(place): x for place, x in values if id(x) not in listed})
    layer.register_state_dict_post_hook(_number_weights)
    layer.register_load_state_dict_pre_hook(_name_weights)


def _keras_keys(layer: Any) -> dict[str, int]:
    """Keras's key for each of the layer's variables, and the variable's place in its list.

    Such a key holds a layer's name, which differs for each new layer.
    """
    places = {id(variable.value): place for place, variable in enumerate(layer.variables)}
    named = layer.named_parameters(remove_duplicate=False)
    return {
        key: places[id(x)] for key, x in named if private.KERAS_PREFIX in key and id(x) in places
    }


def _number_weights(layer: Any, state: dict[str, Array], prefix: str, metadata: Any) -> None:
    for key, place in _keras_keys(layer).items():
        if prefix + key in state:
            state[f"{prefix}{_WEIGHTS}.{place}"] = state.pop(prefix + key)


def _name_weights(layer: Any, state: dict[str, Array], prefix: str, *reports: Any) -> None:
    keys, start, held = _keras_keys(layer), f"{prefix}{_WEIGHTS}.", layer.variables
    given = {place: state.pop(f"{start}{place}", None) for place in set(keys.values())}
    if any(key.startswith(prefix) and private.KERAS_PREFIX in key for key in state):
        # Format 1 has a variable under its path, at some of its owners, which may be above us.
        for place in [place for place, value in given.items() if value is None]:
            ending = private.KERAS_PREFIX + held[place].path
            found = [state.pop(key) for key in list(state) if key.endswith(ending)]
            given[place] = found[0] if found else held[place].value
    for key, place in keys.items():
        if given[place] is not None:
            state.setdefault(prefix + key, given[place])
