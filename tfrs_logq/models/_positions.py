"""Which positions of a history are real, and which of a sequence tower's vectors is served."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfrs_logq._frameworks import Array, ids, xp
from tfrs_logq._keras import internals, specs
from tfrs_logq._keras.feeds import Feed
from tfrs_logq._keras.specs import Nest, Path


class Padding(NamedTuple):
    id: int | str | None
    is_settled: bool  # given, declared by the item tower, or an explicit None
    sequence_key: str | int | None

    def require_settled(self, what: str) -> None:
        if not self.is_settled:
            raise ValueError(
                f"{what}, so TwoTower needs `padding_id`: the id that fills short rows, or None if "
                "there is no padding. `datasets.sequences` pads with `num_items`."
            )


class Positions(NamedTuple):
    padding: Padding
    feeds: Sequence[Feed]  # of the query tower

    def histories(self, x: Nest) -> dict[Path, Any]:
        """The dense [B, T] inputs that show the padding, each with the id that pads it."""
        lists = {
            path: specs.of(leaf).dtype
            for path, leaf in specs.leaves(x).items()
            if len(leaf.shape) == 2 and not ids.is_ragged(leaf)
        }
        fed = [feed for feed in self.feeds if feed.path in lists]
        # A table that masks a number knows best, since its rows may be numbered unlike the items.
        masked = {feed.path: feed.padding_id for feed in fed if feed.padding_id is not None}
        named = [path for path in lists if path == (self.padding.sequence_key,)]
        of_ids = [p for p in lists if "float" not in lists[p] or any(f.path == p for f in fed)]
        paths: list[Any] = named or [*masked] or (of_ids if len(of_ids) == 1 else [])
        found = {path: masked.get(path, self.padding.id) for path in paths}
        return {
            path: padding_id
            for path, padding_id in found.items()
            if padding_id is not None and isinstance(padding_id, str) == (lists[path] == "string")
        }

    def holds_id(self, x: Nest, length: int | None) -> Array | None:
        """[B, T] booleans from the histories of this length, or None if there is no such."""
        leaves = specs.leaves(x)
        flags = [
            _differs(leaves[path], padding_id)
            for path, padding_id in self.histories(x).items()
            if _may_be_equal(leaves[path].shape[1], length)
        ]
        return functools.reduce(operator.or_, flags) if flags else None

    def are_given(self, x: Nest, output: Array) -> bool:
        """Whether `output` has a vector for each position. At rank 3 it could also hold heads."""
        if xp.rank(output) != 3:
            return False
        if internals.keras_mask(output) is not None or self.padding.sequence_key is not None:
            return True
        return hasattr(x, "shape") and tuple(x.shape)[1:2] == tuple(output.shape)[1:2]

    def real(self, x: Nest, output: Array) -> Array | None:
        """[B, T] booleans, or None if every position is real."""
        mask = internals.keras_mask(output)
        if ids.is_ragged(output):
            return mask
        holds_id = self.holds_id(x, output.shape[1])
        if mask is not None:
            # A mask alone won't do: Keras's Concatenate makes it all true if one input has none.
            return mask if holds_id is None else xp.cast(mask, "bool") & holds_id
        sequence = self._sequence(x)
        if holds_id is not None:
            return holds_id
        self.padding.require_settled(
            "The query tower gives a vector for each position, and no Keras mask"
        )
        if self.padding.id is None:
            return None
        raise ValueError(
            f"The query tower's output has shape {tuple(output.shape)} and no Keras mask, so its "
            f"input must be [B, T] ids that show the padding {self.padding.id!r}, got "
            f"{specs.of(sequence).dtype} of shape {tuple(sequence.shape)}. Pass the ids in a dict, "
            "and name them with `sequence_key`."
        )

    def _sequence(self, x: Any) -> Array:
        if not isinstance(x, Mapping | list | tuple):
            return x
        keys = list(x) if isinstance(x, Mapping) else list(range(len(x)))
        if (key := self.padding.sequence_key) not in keys:
            raise ValueError(
                "The query tower gives a vector for each position, and no Keras mask, so "
                f"`sequence_key` must name its sequence among {keys}, got {key!r}."
            )
        return x[key]  # type: ignore[index]

    def for_loss(self, x: Nest, output: Array, item_ids: Array) -> Array:
        """The queries for these ids. A sequence's get their real positions as a Keras mask."""
        with xp.beside(output):
            if len(item_ids.shape) == 2 and not ids.is_ragged(item_ids):
                self.padding.require_settled(f"`y` has shape {tuple(item_ids.shape)}")
                if xp.rank(output) == 3:
                    internals.set_keras_mask(output, self.real(x, output))
            elif len(item_ids.shape) == 1 and self.are_given(x, output):
                return self.served(x, output)
        return output

    def served(self, x: Nest, output: Array) -> Array:
        """[B, D]: the last real position's vector, or the last position's if none is real."""
        if xp.rank(output) == 2:
            return output
        if not self.are_given(x, output):
            raise ValueError(
                "To be served, the query tower must give [B, D], or a vector for each position of "
                f"a sequence, got {tuple(output.shape)}. In a dict, name it with `sequence_key`."
            )
        if ids.is_ragged(output):
            return output[:, -1:].to_tensor(shape=[None, 1, output.shape[2]])[:, 0]
        real, length = self.real(x, output), xp.size(output, 1)
        if real is None:
            return output[:, -1]
        # Without the batch's size, which the converters to ONNX can't compute with.
        positions = xp.arange(length)[None]
        last = xp.max(xp.where(real, positions, -1), 1)
        is_last = xp.equal(positions, xp.where(last >= 0, last, length - 1)[:, None])
        return xp.sum(xp.where(xp.expand_dims(is_last, 2), output, 0), 1)

    def has_content(self, x: Nest, output: Array) -> Array | None:
        """[B] booleans, false where a query is nothing but padding. None if none can be."""
        leaves = specs.leaves(x)
        if xp.rank(output) == 3:
            ragged, real = [output] if ids.is_ragged(output) else [], self.real(x, output)
        else:
            # A tower that pools a history still has something to go on if it gets other features.
            fed = {feed.path for feed in self.feeds}
            read = [p for p in self.histories(x) if p in fed or xp.dtype(leaves[p]) == "string"]
            lengths = {tuple(leaf.shape)[1:2] for leaf in leaves.values()}
            is_all = len(lengths) == 1 and bool(read)
            ragged = list(leaves.values()) if all(map(ids.is_ragged, leaves.values())) else []
            real = self.holds_id(x, None) if is_all else None
        if ragged:
            return sum(lists.row_lengths() for lists in ragged) > 0
        return None if real is None else xp.any(real, 1)


def _may_be_equal(first: Any, second: Any) -> bool:
    return not (isinstance(first, int) and isinstance(second, int)) or first == second


def _differs(history: Any, padding_id: Any) -> Any:
    if not xp.is_array(history):
        return history != padding_id
    return xp.not_equal(ids.keys(history) if "int" in xp.dtype(history) else history, padding_id)
