"""Runs the kernel on sizes that may be unknown: XLA compiles it for a few, and all cores run it."""

import functools
import math
import os
from typing import Any, NamedTuple

import tensorflow as tf

from tfrs_logq._frameworks.common import launch as common
from tfrs_logq._frameworks.common.launch import Core, Derivative, Plan, Problem, Solution
from tfrs_logq._frameworks.records import map_arrays
from tfrs_logq._frameworks.tensorflow import arrays as xp
from tfrs_logq._frameworks.tensorflow import private

XLA_SWITCH = "TFRS_LOGQ_XLA"


def _doublings(smallest: int) -> tuple[int, ...]:
    return tuple(smallest << power for power in range((2**30 // smallest).bit_length()))


def _fine_buckets() -> tuple[int, ...]:
    """Eight for each doubling, so that padding wastes at most an eighth."""
    sizes = [128]
    while sizes[-1] < 2**30:
        sizes.append(sizes[-1] + max(128, 2 ** (sizes[-1].bit_length() - 4)))
    return tuple(sizes)


class Device(NamedTuple):
    sizes: common.TileSizes
    threads: int = 1
    compiles: bool = True
    # XLA compiles once per shape, so sizes are rounded up to these. Spare tiles are never run.
    row_buckets: tuple[int, ...] = (256, *_doublings(2048))
    column_buckets: tuple[int, ...] = _fine_buckets()
    # For up to 2,048 rows, where a compilation costs more than much padding.
    coarse_buckets: tuple[int, ...] = (256, 512, 768, 1024, 1536, *_fine_buckets()[15:])
    # Each thread holds a gradient for every column, which is too much beyond this many.
    most_threaded_columns: int = 2**17


def device_of(x: tf.Tensor) -> Device:
    has_gpu = "CPU" not in x.device and bool(tf.config.get_visible_devices("GPU"))
    if has_gpu or xp.under_xla():
        # Inside the caller's XLA, threads would take turns.
        return Device(common.GPU if has_gpu else common.CPU, compiles=_uses_xla(has_gpu))
    threads = min(4, os.cpu_count() or 1)
    sizes = common.CPU._replace(max_rows=256, min_tiles=threads)
    return Device(sizes, threads, _uses_xla(has_gpu))


def _uses_xla(has_gpu: bool) -> bool:
    given = os.environ.get(XLA_SWITCH, "")
    if given not in ("", "0", "1"):
        raise ValueError(
            f'The environment variable {XLA_SWITCH} must be "0" or "1", got {given!r}.'
        )
    # A GPU that this TensorFlow was not built for comes from a plug-in, such as Apple's Metal.
    is_plugged_in = has_gpu and not tf.test.is_built_with_gpu_support()
    return given == "1" if given else tf.test.is_built_with_xla() and not is_plugged_in


def kernel(core: Core, problem: Problem, derivative: Derivative, plan: Plan) -> Solution:
    device = device_of(problem.queries)
    is_static = None not in (*problem.queries.shape[:-1], problem.columns.shape[0])
    if is_static and core.is_small(problem, device.sizes):
        return _whole(problem, derivative, core=core, plan=plan)
    if xp.under_xla():
        return _at_bounds(core, problem, derivative, plan, device.sizes)
    return _in_buckets(problem, derivative, core=core, plan=plan, device=device)


@xp.traced_once
def _whole(problem: Problem, derivative: Derivative, *, core: Core, plan: Plan) -> Solution:
    return core.whole(problem, derivative, plan)


@xp.traced_once
def _in_buckets(
    problem: Problem, derivative: Derivative, *, core: Core, plan: Plan, device: Device
) -> Solution:
    def room(given: object, packed: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        rows, columns = packed
        fine = _round_up(columns, device.column_buckets)
        coarse = _round_up(columns, device.coarse_buckets)
        return _round_up(rows, device.row_buckets), tf.where(rows <= 2048, coarse, fine)

    def tiled() -> Solution:
        sweep = functools.partial(_on_threads, core=core, device=device)
        return core.solve(problem, derivative, plan, device.sizes, room, sweep)

    is_small = core.is_small(problem, device.sizes)
    return xp.branch(is_small, lambda: core.whole(problem, derivative, plan), tiled)


def _round_up(value: tf.Tensor, sizes: tuple[int, ...]) -> tf.Tensor:
    table = tf.constant(sizes)
    return tf.reduce_min(tf.where(table >= value, table, sizes[-1]))


def _sweep(work: Any, first: tf.Tensor, stride: tf.Tensor, *, core: Core, plan: Plan) -> Solution:
    return core.sweep(work, first, stride, plan=plan)


_SWEEPS = {flag: xp.traced_once(_sweep, jit_compile=flag) for flag in (False, True)}


def _on_threads(work: Any, *, core: Core, plan: Plan, device: Device) -> Solution:
    if work.lists is not None:
        lists = work.lists
        for axis in (0, 1):
            lists = xp.pad(lists, _round_up(xp.size(lists, axis), _doublings(32)), -1, axis)
        work = work._replace(lists=lists)
    is_wide = tf.size(work.columns.attributes.bias) > device.most_threaded_columns
    # A tensor, or the graph optimiser would compile each thread's call separately.
    stride = tf.where(is_wide, 1, device.threads)

    def sweep(thread: int) -> Solution:
        first = tf.minimum(thread, stride)
        return _SWEEPS[device.compiles](work, first, stride, core=core, plan=plan)

    def on_all() -> Solution:
        return map_arrays(lambda *parts: tf.add_n(parts), *map(sweep, range(device.threads)))

    return sweep(0) if device.threads == 1 else xp.branch(is_wide, lambda: sweep(0), on_all)


@xp.traced_once
def _solve(problem: Problem, derivative: Derivative, *, core: Core, **settings: Any) -> Solution:
    return core.solve(problem, derivative, **settings)


def _at_bounds(
    core: Core, problem: Problem, derivative: Derivative, plan: Plan, sizes: common.TileSizes
) -> Solution:
    """Where sizes depend on the data, XLA knows only their bounds. This solves at those."""
    full = map_arrays(_at_bound, problem).with_bias(_at_bound(problem.bias, -math.inf))
    lists = map_arrays(lambda keys: _at_bound(keys, keys.dtype.max), problem.selection.lists)
    full = full._replace(selection=full.selection._replace(lists=lists))
    plan = plan._replace(in_blocks=plan.merges)
    derivative = map_arrays(_at_bound, derivative)
    sums, by_column = _solve(full, derivative, core=core, plan=plan, sizes=sizes)
    return core.Solution(
        map_arrays(lambda per_row: _cut_to_length_of(problem.queries, per_row), sums),
        map_arrays(lambda per_column: _cut_to_length_of(problem.columns, per_column), by_column),
    )


def _at_bound(tensor: tf.Tensor, filler: float = 0) -> tf.Tensor:
    full = tensor
    for axis, known in enumerate(tensor.shape):
        if known is None:
            full = private.without_dynamic_size(full, axis)
            is_real = tf.range(tf.shape(full)[axis]) < tf.shape(tensor)[axis]
            is_real = tf.reshape(is_real, [-1, *[1] * (tensor.shape.rank - 1 - axis)])
            full = tf.where(is_real, full, tf.cast(filler, tensor.dtype))
    return full


def _cut_to_length_of(like: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    return tensor if like.shape[0] is not None else tensor[: tf.shape(like)[0]]
