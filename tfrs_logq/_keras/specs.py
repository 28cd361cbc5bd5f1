"""The shapes and dtypes of a tower's inputs, from which it is built and exported without data."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from tfrs_logq._frameworks import Array
from tfrs_logq._frameworks import training as training
from tfrs_logq._keras.platform import keras

# A leaf, or dicts, lists and tuples of such.
Nest: TypeAlias = Any
# Where a leaf stands: the keys and positions that lead to it.
Path: TypeAlias = tuple[str | int, ...]


@dataclasses.dataclass(frozen=True)
class Spec:
    shape: tuple[int | None, ...]  # after the batch's axis
    dtype: str
    is_ragged: bool = False

    def placeholder(self) -> Any:
        return training.placeholder(self.shape, self.dtype, self.is_ragged)


def mapped(function: Callable[[Any], Any], nest: Nest) -> Nest:
    return mapped_with_paths(lambda _, leaf: function(leaf), nest)


def mapped_with_paths(function: Callable[[Path, Any], Any], nest: Nest, path: Path = ()) -> Nest:
    if isinstance(nest, Mapping):
        return {key: mapped_with_paths(function, part, (*path, key)) for key, part in nest.items()}
    if isinstance(nest, list | tuple):
        parts = (mapped_with_paths(function, part, (*path, i)) for i, part in enumerate(nest))
        return list(parts) if isinstance(nest, list) else tuple(parts)
    return None if nest is None else function(path, nest)


def leaves(nest: Nest) -> dict[Path, Any]:
    found: dict[Path, Any] = {}
    mapped_with_paths(found.__setitem__, nest)
    return found


def name_of(path: Path, root: str = "x") -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def of(x: Array) -> Spec:
    """For a batch of any framework, or a `tf.TypeSpec`."""
    dtype = str(getattr(x.dtype, "name", x.dtype)).removeprefix("torch.")
    if dtype.startswith(("str", "bytes", "object")):
        dtype = "string"
    shape = tuple(size if isinstance(size, int) else None for size in x.shape[1:])
    dtype = keras.backend.floatx() if dtype == "float64" else dtype
    return Spec(shape, dtype, hasattr(x, "ragged_rank"))


def to_json(specs: Nest) -> str:
    return json.dumps(specs, default=lambda spec: {"__spec__": dataclasses.astuple(spec)})


def from_json(text: str) -> Nest:
    def revived(entry: dict[str, Any]) -> Any:
        fields = entry.get("__spec__")
        return entry if fields is None else Spec(tuple(fields[0]), *fields[1:])

    return json.loads(text, object_hook=revived)


def dry_run(function: Callable[[Nest], object], specs: Nest) -> None:
    """Builds the layers that `function` calls. A call on `keras.Input`s would add graph nodes."""
    training.trace(function, mapped(Spec.placeholder, specs))
