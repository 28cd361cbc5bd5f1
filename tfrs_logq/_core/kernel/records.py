"""What the kernel takes and returns."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from tfrs_logq._core import logspace
from tfrs_logq._core.batch import Options
from tfrs_logq._core.selection import Selection
from tfrs_logq._frameworks import Array, xp

_FEWEST_HARDEST = 64


class Problem(NamedTuple):
    """Describes the B x C logits without computing them: their two factors, and the selection."""

    queries: Array  # [B, D] or [B, H, D]
    columns: Array  # [C, D]
    selection: Selection
    is_wanted: Array | None = None  # [B]: false for a row whose result is not needed
    num_hardest: Array | None = None  # each row keeps only this many columns

    @property
    def bias(self) -> Array:
        return self.selection.columns.bias

    def with_rows(self, queries: Array, attributes: Any, is_wanted: Array | None) -> "Problem":
        selection = self.selection._replace(rows=attributes)
        return self._replace(queries=queries, selection=selection, is_wanted=is_wanted)

    def with_bias(self, bias: Array) -> "Problem":
        columns = self.selection.columns._replace(bias=bias)
        return self._replace(selection=self.selection._replace(columns=columns))


class Plan(NamedTuple):
    """The settings that the kernel is compiled for. No hyperparameter is among them."""

    merges: bool
    hardest_slots: int | None  # at least `Problem.num_hardest`
    heads: int | None = None  # if there are any, and their number is known
    with_moments: bool = False
    # Whether a tile is cut into blocks of columns, so that its loop can stop at their count.
    in_blocks: bool = False
    # Whether the row's maximum is subtracted before the bias is added. Otherwise a huge score would
    # round the bias away. It takes a second pass, which is cheap only in compiled code.
    shifts_scores: bool = True

    @staticmethod
    def of(problem: Problem, options: Options) -> "Plan":
        slots = None
        if options.num_hardest is not None:
            # A power of two, so that nearby values share one compilation.
            slots = max(_FEWEST_HARDEST, 2 ** (options.num_hardest - 1).bit_length())
        # A mask, or mining the hardest, may treat two copies of a column differently.
        tells_apart = slots is not None or problem.selection.rows.mask is not None
        heads = problem.queries.shape[1] if xp.rank(problem.queries) == 3 else None
        return Plan(options.merge_duplicates is not False and not tells_apart, slots, heads)


class Derivative(NamedTuple):
    """The loss's derivative by each row's log-sum: `weight * sigmoid(log_sum - midpoint)`."""

    weight: Array  # [B]
    midpoint: Array | None = None  # [B]; None for a constant derivative

    def at(self, log_sum: Array) -> Array:
        if self.midpoint is None:
            return xp.where(logspace.is_kept(log_sum), self.weight, 0)
        return self.weight * logspace.share(log_sum, self.midpoint)

    def beside(self, other: Array) -> "Derivative":
        """The derivative for a part of the negatives, if the log-sum of the rest is `other`."""
        is_constant = self.midpoint is None
        midpoint = other if is_constant else logspace.log_add_exp(self.midpoint, other)
        return self._replace(midpoint=midpoint)


class Sums(NamedTuple):
    """The results for each row. "Weights" are the softmax's weights over the kept negatives."""

    log_sum: Array
    by_query: Array | None = None  # the derivative of `log_sum` by the row's query
    own_weight: Array | None = None  # of a column with an `own_bias`, for each head
    mean_score: Array | None = None  # the weighted mean of the scores
    log_base: Array | None = None  # log sum(1 / q)


class Solution(NamedTuple):
    sums: Sums
    # [C, D + 1]: the loss's gradient by each column's embedding and, last, by its bias.
    by_column: Array | None = None


# `solving.solve`, as a framework launches it. It forms gradients if it is given a derivative.
Kernel: TypeAlias = Callable[[Problem, Derivative | None, Plan], Solution]
