"""State in plain numeric `tf.Variable`s.

Unlike Keras 3 weights they may change size when restored, and unlike hash tables and strings they
work under XLA and across workers.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq._frameworks.common import variables as common
from tfrs_logq._frameworks.tensorflow import arrays as xp
from tfrs_logq._frameworks.tensorflow import context, private, replicas

_EAGER_LOCK = threading.RLock()


class Store(common.Store):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._server: str | None = None

    def add(self, path: str, value: np.ndarray, resizable: bool) -> tf.Variable:
        with contextlib.ExitStack() as stack:
            if self._server is not None:
                # This also keeps a partitioner from splitting it.
                extended = tf.distribute.get_strategy().extended
                stack.enter_context(extended.colocate_vars_with(self._leaves[0].value))
            shape = [None] if resizable else None
            variable = tf.Variable(value, trainable=False, name=path, shape=shape)
        if not self._leaves and replicas.on_parameter_servers():
            self._server = variable.device
        if resizable and self._server is not None:
            private.hide_shape_from_workers(variable)
        current = functools.partial(_itself, variable)
        self._leaves.append(common.Leaf(path, current, variable.numpy, variable.assign))
        return variable

    def require_reachable(self, owner: str) -> None:
        if self._server is None and not context.is_eager() and replicas.on_parameter_servers():
            raise ValueError(
                f"{owner} was made outside `strategy.scope()`, so the workers of a "
                "ParameterServerStrategy cannot reach its state. Make it inside."
            )

    def nearby(self) -> contextlib.AbstractContextManager[object]:
        is_remote = self._server is not None and not context.is_exporting()
        return tf.device(self._server) if is_remote else contextlib.nullcontext()

    def exclusive(self, name: str, *inputs: tf.Tensor) -> contextlib.AbstractContextManager[object]:
        if context.is_eager():
            # A strategy's replicas are threads that take turns inside the block.
            return contextlib.nullcontext() if tf.distribute.has_strategy() else _EAGER_LOCK
        # `tf.data` may run a function on several threads.
        is_shared = self._server is not None or private.is_in_dataset_function()
        if not is_shared or context.shapes_are_fixed() or context.is_exporting():
            return contextlib.nullcontext()
        # A worker's replicas wait for each other, so the first locks for all.
        is_first = tf.get_static_value(replicas.index()) == 0
        return _locked(name, self._server, inputs) if is_first else contextlib.nullcontext()


def _itself(variable: tf.Variable) -> tf.Variable:
    return variable


def read(variable: tf.Variable) -> tf.Tensor:
    return variable.value()


def take(variable: tf.Variable, positions: tf.Tensor) -> tf.Tensor:
    # Once rows are gathered from a variable itself, every `read` copies all of it. That suits
    # one that is scattered into, but not a resizable one, which `find` reads in each step.
    return tf.gather(read(variable) if shape(variable) == (None,) else variable, positions)


def find(variable: tf.Variable, wanted: tf.Tensor) -> tf.Tensor:
    return xp.find(read(variable), wanted)


def length(variable: tf.Variable) -> tf.Tensor:
    return xp.size(read(variable))


def shape(variable: tf.Variable) -> tuple[int | None, ...]:
    return tuple(variable.shape.as_list())


def to_numpy(variable: tf.Variable) -> np.ndarray:
    with context.outside_graph():
        return variable.numpy()


def load(variable: tf.Variable, value: np.ndarray) -> None:
    variable.assign(value.astype(variable.dtype.as_numpy_dtype))


def assign(variable: tf.Variable, value: tf.Tensor) -> None:
    _update(variable, lambda copy, new: copy.assign(new), value)


def scatter(variable: tf.Variable, positions: tf.Tensor, values: tf.Tensor) -> None:
    def write(copy: tf.Variable, positions: tf.Tensor, values: tf.Tensor) -> Any:
        return copy.scatter_update(tf.IndexedSlices(values, positions))

    _update(variable, write, positions, values)


def _update(variable: tf.Variable, change: Callable[..., Any], *tensors: tf.Tensor) -> None:
    """Calls `change(copy, *tensors)` on each copy of `variable`.

    `tensors` must come from `replicas.pooled` rows. A scatter straight from a replica reaches only
    that replica's copy.
    """
    if replicas.count() == 1 or replicas.are_compiled_apart():
        change(variable, *tensors)
        return

    def on_each_copy(strategy: tf.distribute.Strategy, *values: Any) -> None:
        firsts = [strategy.experimental_local_results(value)[0] for value in values]
        if strategy.extended.variable_created_in_scope(variable):
            strategy.extended.update(variable, change, args=firsts)
        else:
            change(variable, *firsts)

    tf.distribute.get_replica_context().merge_call(on_each_copy, args=tensors)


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


def is_native(value: object) -> bool:
    return isinstance(value, tf.Variable)
