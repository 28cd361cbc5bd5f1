"""What TensorFlow is doing with the code that calls us, and control flow on typed records."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

Record = TypeVar("Record")
Given = TypeVar("Given")

# Our code never branches on a tensor, and AutoGraph would take seconds to find that out.
plain_python = tf.autograph.experimental.do_not_convert


def under_xla() -> bool:
    """Whether the caller is being traced for `jit_compile=True`."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def map_tensors(function: Callable[..., tf.Tensor], *records: Record) -> Record:
    """`function` on each tensor of `records`. Their other fields are left as they are."""

    def apply(*parts: object) -> object:
        return function(*parts) if tf.is_tensor(parts[0]) else parts[0]

    return tf.nest.map_structure(apply, *records)


def constant(record: Record) -> Record:
    """`record` without gradients."""
    return map_tensors(lambda t: tf.stop_gradient(t) if t.dtype.is_floating else t, record)


def opaque(record: Record) -> Record:
    """`record`, with values that XLA will not try to work out while it compiles.

    It tries for all inputs of a branch, in an interpreter that needs minutes for a running sum, but
    stops at a tensor of over a million numbers. The broadcast itself is optimised away.
    """

    def hidden(tensor: tf.Tensor) -> tf.Tensor:
        copies = 2**20 // tf.maximum(tf.size(tensor), 1) + 1
        return tf.broadcast_to(tensor, tf.concat([[copies], tf.shape(tensor)], 0))[0]

    def shaped(tensor: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(hidden(tensor), tensor.shape)

    return map_tensors(shaped, record) if under_xla() else record


def _tensors(record: object) -> list[tf.Tensor]:
    return [part for part in tf.nest.flatten(record) if part is not None]


def _refilled(record: Record, tensors: Sequence[tf.Tensor]) -> Record:
    given = iter(tensors)
    parts = [None if part is None else next(given) for part in tf.nest.flatten(record)]
    return tf.nest.pack_sequence_as(record, parts)


def _any_size(tensor: tf.Tensor) -> tuple[tuple[int | None, ...], tf.DType]:
    """Only the number of heads stays known, since the kernel unrolls them."""
    shape = [None] * tensor.shape.rank
    if tensor.shape.rank > 2:
        shape[-2] = tensor.shape.as_list()[-2]
    return tuple(shape), tensor.dtype


def traced_once(
    function: Callable[..., Record], *, jit_compile: bool = False, inline: bool = False
) -> Callable[..., Record]:
    """Runs `function` as a graph that serves tensors of every size.

    Positional arguments are records of tensors and `None`. Keyword arguments are hashable settings.
    Unless `inline`, a call stays one operation, which costs nothing in a branch that is not taken.
    """
    graphs: dict[Hashable, Any] = {}

    @functools.wraps(function)
    def run(*records: object, **settings: Hashable) -> Record:
        parts = tf.nest.flatten(records)
        kinds = tuple(part if part is None else _any_size(part) for part in parts)
        # XLA cannot compile loops that were traced outside it.
        key = (kinds, tuple(settings.items()), under_xla())
        tensors = _tensors(parts)
        if key not in graphs:
            outline = map_tensors(lambda _: True, records)

            def call(*tensors: tf.Tensor) -> Record:
                return function(*_refilled(outline, tensors), **settings)

            call.__name__ = function.__name__
            # Under XLA, a call that stays one and feeds a branch can abort the compiler.
            if under_xla() or inline:
                graph = tf.function(call, autograph=False)
            elif jit_compile:
                graph = tf.function(call, autograph=False, jit_compile=True)
            else:
                graph = tf.function(
                    call, autograph=False, experimental_attributes={"_noinline": True}
                )
            specs = [tf.TensorSpec(*_any_size(tensor)) for tensor in tensors]
            graphs[key] = graph.get_concrete_function(*specs)
        return graphs[key](*tensors)

    return run


traced_inline = functools.partial(traced_once, inline=True)


def switch(index: tf.Tensor, branches: Sequence[Callable[[], Record]]) -> Record:
    """`branches[index]()`. XLA compiles only that branch if `index` follows from shapes."""
    if tf.executing_eagerly():
        return branches[int(index)]()
    results: list[Record] = []

    def flat(branch: Callable[[], Record]) -> list[tf.Tensor]:
        results.append(branch())
        return _tensors(results[-1])

    chosen = tf.switch_case(index, [functools.partial(flat, branch) for branch in branches])
    return _refilled(results[0], tf.nest.flatten(chosen))


def instead_if(
    condition: tf.Tensor, function: Callable[[Given], Record], given: Given, otherwise: Record
) -> Record:
    """`function(given)` if `condition` holds, for one that depends on data."""
    if not under_xla():
        return switch(tf.cast(condition, tf.int32), [lambda: otherwise, lambda: function(given)])

    # XLA runs a branch on one core, but a loop of one turn on all.
    def turn(number: tf.Tensor, _: Record) -> Record:
        # Work that does not depend on the turn would be moved out of the loop, and always be done.
        return function(map_tensors(lambda t: tf.where(number > 0, tf.zeros_like(t), t), given))

    return loop(turn, otherwise, tf.cast(condition, tf.int32))


def loop(step: Callable[[tf.Tensor, Record], Record], state: Record, count: tf.Tensor) -> Record:
    """`state = step(i, state)`, `count` times.

    It counts by 1 only: XLA drops a loop from 0 to 1 that counts by more (TensorFlow 2.22).
    """

    def any_size(part: tf.Tensor | tf.TensorArray) -> tf.TensorShape:
        return tf.TensorShape([None] * part.shape.rank if tf.is_tensor(part) else None)

    start = (tf.constant(0), _tensors(state))
    _, tensors = tf.while_loop(
        lambda i, _: i < count,
        lambda i, tensors: (i + 1, _tensors(step(i, _refilled(state, tensors)))),
        start,
        shape_invariants=tf.nest.map_structure(any_size, start),
        parallel_iterations=1,
    )
    return _refilled(state, tensors)
