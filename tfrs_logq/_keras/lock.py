"""Keeps the calls of a layer from overlapping where several threads or workers share its state."""

import contextlib
import threading
from collections.abc import Iterator

import tensorflow as tf

from tfrs_logq._core import replicas, tracing
from tfrs_logq._keras import internals

_EAGER = threading.RLock()


def exclusive(
    name: str, server: str | None, *inputs: tf.Tensor
) -> contextlib.AbstractContextManager[object]:
    """A block that runs alone among those of this `name`, and reads only `inputs` and variables.

    `server` is the parameter server that holds the variables, if any does.
    """
    if tf.executing_eagerly():
        # A strategy's replicas are threads that take turns inside the block.
        return contextlib.nullcontext() if tf.distribute.has_strategy() else _EAGER
    is_shared = server is not None or internals.traces_dataset_function()
    if not is_shared or tracing.under_xla() or internals.is_exporting():
        return contextlib.nullcontext()
    # A worker's replicas wait for each other, so the first locks for all.
    is_first = tf.get_static_value(replicas.index()) == 0
    return _locked(name, server, inputs) if is_first else contextlib.nullcontext()


@contextlib.contextmanager
def _locked(name: str, server: str | None, inputs: tuple[tf.Tensor, ...]) -> Iterator[None]:
    # `tf.CriticalSection` would release the lock before writes that no result depends on.
    graph = tf.compat.v1.get_default_graph()

    def effects(start: int) -> list[tf.Operation]:
        return [op for op in graph.get_operations()[start:] if op.op_def.is_stateful]

    # Whoever holds the lock must not be waiting for an earlier block that needs it.
    with tf.device(server or "/CPU:0"), tf.control_dependencies([*inputs, *effects(0)]):
        lock = tf.raw_ops.MutexLock(mutex=tf.raw_ops.MutexV2(shared_name=f"tfrs_logq/{name}"))
    start = len(graph.get_operations())
    with tf.control_dependencies([lock.op]):
        yield
    with tf.device(lock.device), tf.control_dependencies(effects(start)):
        tf.raw_ops.ConsumeMutexLock(mutex_lock=lock)
