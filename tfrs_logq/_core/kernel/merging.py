"""Scores each distinct column once, weighted by its copies.

Columns are copies only if embedding, q and marks are all equal, and each copy gets its own share of
the gradient. So merging changes no result, also where dropout makes equal ids differ.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq._core import ids, logspace, scoring, tracing
from tfrs_logq._core.kernel import passes, tile, tiling
from tfrs_logq._core.kernel.limits import Limits
from tfrs_logq._core.kernel.records import Aim, Problem, Solution, Want, zero_solution

# Under the caller's XLA, shapes are fixed in advance: each of these fractions is compiled.
_DIVISORS = (8, 4, 2)


class _Copies(NamedTuple):
    """Per column."""

    is_first: tf.Tensor
    slot: tf.Tensor  # where its first copy goes; -1 for a column that is nobody's negative


@tracing.traced_inline
def solve(problem: Problem, aim: Aim | None, *, want: Want, limits: Limits) -> Solution:
    if tracing.under_xla():
        return _at_a_fixed_size(problem, aim, want, limits)
    count, rows = tf.shape(problem.columns)[0], tf.shape(problem.queries)[0]

    def plain() -> Solution:
        return passes.solve(problem, aim, want=want, limits=limits)

    def if_few(distinct: tf.Tensor, merged: Callable[[], Solution]) -> Solution:
        saves = tiling.width_for(distinct, rows, limits) < tiling.width_for(count, rows, limits)
        return tracing.switch(
            tf.cast(saves & (10 * distinct <= 9 * count), tf.int32), [plain, merged]
        )

    def by_embeddings() -> Solution:
        copies = _copies(problem)
        room = tf.maximum(_count(copies.is_first), 1)
        return if_few(room, lambda: _packed(problem, aim, copies, room, want=want, limits=limits))

    items = problem.selection.columns.item
    if items is None:
        return by_embeddings()
    # Most batches without copies show it in their ids, which are quicker to read.
    return if_few(
        tf.size(tf.unique(tf.where(tf.equal(problem.bias, -math.inf), -1, items)).y), by_embeddings
    )


def _at_a_fixed_size(problem: Problem, aim: Aim | None, want: Want, limits: Limits) -> Solution:
    def plain(given: tuple[Problem, Aim | None]) -> Solution:
        return passes.solve(*given, want=want, limits=limits)

    def merged(divisor: int, given: tuple[Problem, Aim | None, _Copies]) -> Solution:
        room = tiling.ceil_divide(tf.shape(given[0].columns)[0], divisor)
        return _packed(*given, room, want=want, limits=limits)

    copies = tracing.opaque(_copies(problem))
    rooms = tiling.ceil_divide(tf.shape(problem.columns)[0], tf.constant(_DIVISORS))
    way, result = _count(_count(copies.is_first) > rooms), zero_solution(problem, want)
    for number, divisor in enumerate(_DIVISORS):
        packed = functools.partial(merged, divisor)
        result = tracing.instead_if(tf.equal(way, number), packed, (problem, aim, copies), result)
    return tracing.instead_if(tf.equal(way, len(_DIVISORS)), plain, (problem, aim), result)


def _count(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int32))


def _traits(problem: Problem) -> list[tf.Tensor]:
    """What copies have in common, each as [C, ...]."""
    marks = problem.selection.columns._replace(position=None)
    return [problem.columns, *(mark for mark in marks if mark is not None)]


def _first_lookalike(problem: Problem) -> tf.Tensor:
    """For each column, the first one with the same checksum."""
    checksum = tf.constant(0, tf.int64)
    for trait in _traits(problem):
        if trait.dtype.is_floating:
            bits = tf.bitcast(trait, tf.int32)
            trait = tf.reduce_sum(bits, list(range(1, bits.shape.rank)))
        checksum = checksum * 0x5851F42D4C957F2D + tf.cast(trait, tf.int64)
    return ids.first_equal(checksum)


@tracing.traced_once
def _copies(problem: Problem) -> _Copies:
    first, is_live = _first_lookalike(problem), tf.not_equal(problem.bias, -math.inf)
    positions = tf.range(tf.size(first))
    for trait in _traits(problem):
        is_equal = tf.reduce_all(
            tf.equal(trait, tf.gather(trait, first)), list(range(1, trait.shape.rank))
        )
        first = tf.where(is_equal, first, positions)
    is_first = is_live & tf.equal(first, positions)
    slots = tf.cumsum(tf.cast(is_first, tf.int32), exclusive=True)
    return _Copies(is_first, tf.where(is_live, tf.gather(slots, first), -1))


@tracing.traced_once
def _packed(
    problem: Problem,
    aim: Aim | None,
    copies: _Copies,
    room: tf.Tensor,
    *,
    want: Want,
    limits: Limits,
) -> Solution:
    """Solves with the distinct columns packed into `room` columns."""
    slot, dtype = copies.slot, problem.bias.dtype
    positions = tf.range(tf.size(slot))
    originals = tf.math.unsorted_segment_sum(
        logspace.or_zero(copies.is_first, positions), slot, room
    )
    counts = tf.math.unsorted_segment_sum(tf.ones_like(slot, dtype), slot, room)
    selection = problem.selection.at(originals)
    packed = Problem(problem.queries, tf.gather(problem.columns, originals), selection)
    packed = packed.with_bias(packed.bias + tf.math.log(counts))
    num_copies = logspace.or_zero(slot >= 0, tf.gather(counts, tf.maximum(slot, 0)))

    def for_each_copy(totals: tf.Tensor) -> tf.Tensor:
        return tf.gather(totals, tf.maximum(slot, 0))

    own = selection.rows.own_column
    if own is None:
        sums, by_column = passes.solve(packed, aim, want=want, limits=limits)
        if by_column is not None:
            by_column = for_each_copy(by_column) * tf.math.reciprocal_no_nan(num_copies)[:, None]
        return Solution(sums, by_column)

    # With hits kept, a row leaves its own merged column out, and scores the other copies apart.
    own_slot = tf.gather(slot, own)
    rows = selection.rows._replace(own_column=own_slot)
    columns = packed.selection.columns._replace(position=tf.range(room))
    packed = packed._replace(selection=selection._replace(rows=rows, columns=columns))
    others = tf.maximum(tf.gather(num_copies, own) - 1, 0)
    if selection.lists is not None:
        others = logspace.or_zero(~problem.selection.excludes_own_item(), others)
    embeddings, bias = tf.gather(problem.columns, own), tf.gather(problem.bias, own)
    bias += tf.math.log(others)
    log_others = scoring.paired(problem.queries, embeddings) + bias
    sums, by_column = passes.solve(packed, aim and aim.beside(log_others), want=want, limits=limits)
    rest, by_others = tile.own(
        problem.queries, embeddings[:, None], bias[:, None], aim and aim.beside(sums.log_sum), want
    )
    if by_others is not None:
        each = by_others[:, 0] * tf.math.reciprocal_no_nan(others)[:, None]
        by_column *= tf.math.reciprocal_no_nan(counts)[:, None]
        by_column = for_each_copy(by_column + tf.math.unsorted_segment_sum(each, own_slot, room))
        by_column = tf.tensor_scatter_nd_sub(by_column, own[:, None], each)
        by_column = logspace.or_zero(slot >= 0, by_column)
    return Solution(sums.joined(rest), by_column)
