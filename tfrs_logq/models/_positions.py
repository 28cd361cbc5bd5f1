"""Which of a sequence tower's positions are real, and which of them is served."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrs_logq._frameworks import Array, xp
from tfrs_logq._frameworks import ids as framework
from tfrs_logq._inputs import ids as id_arguments
from tfrs_logq._keras import internals
from tfrs_logq._keras.specs import Nest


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

    def are_positions(self, x: Nest, output: Array) -> bool:
        """Without ids of rank 2 to say so, an output of rank 3 could also hold several heads."""
        if xp.rank(output) != 3:
            return False
        if internals.keras_mask(output) is not None or self.sequence_key is not None:
            return True
        return hasattr(x, "shape") and tuple(x.shape)[1:2] == tuple(output.shape)[1:2]

    def real(self, x: Nest, output: Array) -> Array | None:
        """[B, T] booleans, or None if every position is real."""
        mask = internals.keras_mask(output)
        if mask is not None or framework.is_ragged(output):
            return mask
        sequence = self._sequence(x)
        self.require_settled("The query tower gives a vector for each position, and no Keras mask")
        if self.id is None:
            return None
        sizes = zip(tuple(sequence.shape)[1:], tuple(output.shape)[1:], strict=False)
        if len(sequence.shape) != 2 or any(None not in pair and len({*pair}) > 1 for pair in sizes):
            raise ValueError(
                f"The query tower's output has shape {tuple(output.shape)} and no Keras mask, so "
                f"its input must be [B, T] ids that show the padding, got {tuple(sequence.shape)}. "
                "Pass the ids in a dict, and name them with `sequence_key`."
            )
        return id_arguments.is_item(id_arguments.as_ids("x", sequence), self.id)

    def _sequence(self, x: Any) -> Array:
        if not isinstance(x, Mapping | list | tuple):
            return x
        keys = list(x) if isinstance(x, Mapping) else list(range(len(x)))
        if self.sequence_key not in keys:
            raise ValueError(
                "The query tower gives a vector for each position, and no Keras mask, so "
                f"`sequence_key` must name its sequence among {keys}, got {self.sequence_key!r}."
            )
        return x[self.sequence_key]  # type: ignore[index]

    def served(self, x: Nest, output: Array) -> Array:
        """[B, D]: the last real position's vector, or the last position's if none is real."""
        if xp.rank(output) == 2:
            return output
        if xp.rank(output) != 3 or not self.are_positions(x, output):
            raise ValueError(
                "To be served, the query tower must give [B, D], or a vector for each position of "
                f"a sequence, got {tuple(output.shape)}. In a dict, name it with `sequence_key`."
            )
        if framework.is_ragged(output):
            return output[:, -1:].to_tensor(shape=[None, 1, output.shape[2]])[:, 0]
        real, length = self.real(x, output), xp.size(output, 1)
        if real is None:
            return output[:, -1]
        positions = xp.broadcast_to(xp.arange(length), [xp.size(output), length])
        last = xp.max(xp.where(real, positions, -1), 1) % length
        flat = xp.reshape(output, [-1, xp.size(output, 2)])
        return xp.lookup(flat, xp.arange(xp.size(output)) * length + last)
