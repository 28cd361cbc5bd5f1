"""Running each tower outside training: built, with its ids checked, and safe from threads."""

import contextlib
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrs_logq._checks import Checks
from tfrs_logq._frameworks import Array, context, xp
from tfrs_logq._keras import copying, feeds, internals, specs, towers
from tfrs_logq._keras.specs import Nest, training
from tfrs_logq.models import _batches, _data, _row_numbers
from tfrs_logq.models._positions import Padding, Positions

_MODES = threading.RLock()


@contextlib.contextmanager
def _keeping_modes(tower: Any) -> Iterator[None]:
    """A `torch.nn.Module` has one mode for all threads, and gets it back after the block."""
    wrappers = list(filter(copying.wraps_torch_module, internals.layers_of(tower)))
    lock = _MODES if wrappers else contextlib.nullcontext()
    with lock, context.running_tower(None, wrappers, False):
        yield


class QuerySide:
    """The query tower, for an `x` with these specs. It gives vectors of `dtype`."""

    def __init__(self, tower: Any, padding: Padding, inputs: Nest, dtype: str) -> None:
        self.tower, self.inputs, self._dtype = tower, inputs, dtype
        self.output_rank = 0
        internals.build_declared(tower)
        with _keeping_modes(tower):
            specs.dry_run(self._note_rank, inputs)
            self.positions = Positions(padding, feeds.find(tower, inputs))
        # Only a list has padding. An unknown user's -1 is wrong, whatever pads the items.
        lists = [path for path, spec in specs.leaves(inputs).items() if spec.shape]
        self.paddings = {
            feed: padding.id if feed.path in lists and not feed.knows_ids else None
            for feed in self.positions.feeds
        }
        self._compiled: dict[Any, Any] = {}

    def _note_rank(self, x: Nest) -> Nest:
        output = self.output(x)
        self.output_rank = len(getattr(output, "shape", ()))
        return output

    def output(self, x: Nest) -> Nest:
        return self.tower(x, training=False)

    def served(self, x: Nest, output: Array | None = None) -> Array:
        output = self.output(x) if output is None else output
        with xp.beside(output):
            return xp.cast(self.positions.served(x, output), self._dtype)

    def for_search(self, x: Nest) -> Array:
        """`served`, with NaN where nothing can be recommended, which gives an empty list."""
        checks = Checks()
        output = self.output(x := _row_numbers.checked(checks, "x", x, self.paddings))
        with xp.beside(output):
            vectors = checks.or_nan(self.served(x, output))
            # An input of [B, 1] is one id for each query, and no history.
            is_single = all(spec.shape == (1,) for spec in specs.leaves(self.inputs).values())
            has_content = None if is_single else self.positions.has_content(x, output)
            if has_content is None:
                return vectors
            return xp.where(xp.expand_dims(has_content, 1), vectors, math.nan)

    def compiled(self, method: Any) -> Any:
        """`output`, `served` or `for_search`, in the form that is quickest on this framework."""
        if method not in self._compiled:
            self._compiled[method] = training.inference(method, self.tower)
        return self._compiled[method]

    def forget_compiled(self) -> None:
        self._compiled = {}

    def run(self, method: Any, x: Any) -> Nest:
        """One of those three, on a batch as a user gives it."""
        self.require_valid(x := _data.prepared("x", x))
        with _keeping_modes(self.tower):
            return self.compiled(method)(_data.as_tensors("x", x))

    def require_valid(self, x: Nest, name: str = "x") -> None:
        require_length(name, x)
        if _batches.are_arrays(x):
            _batches.num_rows(x)
        _row_numbers.require_valid(name, x, self.paddings)


def require_length(name: str, x: Nest) -> None:
    for path, leaf in specs.leaves(x).items():
        if tuple(getattr(leaf, "shape", ()))[1:2] == (0,):
            raise ValueError(
                f"`{specs.name_of(path, name)}` has length 0, which no tower can read. Pass an "
                "empty history as one padding id."
            )


class ItemSide:
    """The item tower, for ids of `id_dtype`. It gives vectors of `dtype`."""

    def __init__(self, tower: Any, padding_id: object, id_dtype: str, dtype: str) -> None:
        towers.build(tower, (id_dtype,))
        with _keeping_modes(tower):
            self.paddings = dict.fromkeys(feeds.find(tower, specs.Spec((), id_dtype)), padding_id)
        self._tower, self._id_dtype, self._dtype = tower, id_dtype, dtype
        self.forget_compiled()

    def forget_compiled(self) -> None:
        self._run = training.inference(
            lambda x: xp.cast(towers.run(self._tower, x, False), self._dtype), self._tower
        )

    def embed(self, catalogue: Any, batch_size: int) -> np.ndarray:
        batches = map(self._embed_batch, _batches.inputs(catalogue, batch_size, "catalogue"))
        if not _batches.are_arrays(catalogue):
            return _batches.joined(list(batches))
        # Filled in place, since joining the batches would hold the vectors twice.
        first = next(batches)
        vectors = np.empty((len(catalogue), *first.shape[1:]), first.dtype)
        vectors[:batch_size] = first
        for number, batch in enumerate(batches, 1):
            vectors[number * batch_size : (number + 1) * batch_size] = batch
        return vectors

    def _embed_batch(self, item_ids: Array) -> np.ndarray:
        given = specs.of(item_ids).dtype
        if (given == "string") != (self._id_dtype == "string"):
            raise ValueError(
                f"`catalogue` must hold ids like those of training, {self._id_dtype}, got {given}."
            )
        _row_numbers.require_valid("catalogue", item_ids, self.paddings)
        with _keeping_modes(self._tower):
            return xp.to_numpy(self._run(_data.as_tensors("catalogue", item_ids)))
