"""State in plain numeric `tf.Variable`s.

Unlike Keras 3 weights they may change size when restored, and unlike hash tables and strings they
work under XLA and across workers.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrs_logq import _callers
from tfrs_logq._frameworks.tensorflow import context, replicas

Native = tf.Variable

_EAGER_LOCK = threading.RLock()


@dataclasses.dataclass
class _Leaf:
    """As much of a Keras 3 variable as a state tree asks for."""

    path: str
    value: tf.Variable
    trainable: bool = False

    def numpy(self) -> np.ndarray:
        return self.value.numpy()

    def assign(self, value: Any) -> None:
        self.value.assign(value)


class Store:
    """Makes one layer's variables, and knows where they live. Keras does not look into it."""

    def __init__(self) -> None:
        self._leaves: list[_Leaf] = []
        self._server: str | None = None

    def add(self, layer: object, path: str, value: np.ndarray, resizable: bool) -> tf.Variable:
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
            hide_shape_from_workers(variable)
        self._leaves.append(_Leaf(path, variable))
        return variable

    def unlisted(self) -> list[Any]:
        """What to add to the layer's `variables`."""
        # Keras's other uses of that list take the shapes for fixed, and updates for its own.
        return self._leaves if _callers.is_state_tree() else []

    def require_reachable(self, owner: str) -> None:
        if self._server is None and not context.is_eager() and replicas.on_parameter_servers():
            raise ValueError(
                f"{owner} was made outside `strategy.scope()`, so the workers of a "
                "ParameterServerStrategy cannot reach its state. Make it inside."
            )

    def nearby(self) -> contextlib.AbstractContextManager[object]:
        """For work on a whole variable, which should not travel to a worker in each step."""
        is_remote = self._server is not None and not context.is_exporting()
        return tf.device(self._server) if is_remote else contextlib.nullcontext()

    def exclusive(self, name: str, *inputs: tf.Tensor) -> contextlib.AbstractContextManager[object]:
        """A block that runs alone among those of this `name`, and reads only `inputs` and state."""
        if context.is_eager():
            # A strategy's replicas are threads that take turns inside the block.
            return contextlib.nullcontext() if tf.distribute.has_strategy() else _EAGER_LOCK
        is_shared = self._server is not None or _callers.is_dataset_function()
        if not is_shared or context.shapes_are_fixed() or context.is_exporting():
            return contextlib.nullcontext()
        # A worker's replicas wait for each other, so the first locks for all.
        is_first = tf.get_static_value(replicas.index()) == 0
        return _locked(name, self._server, inputs) if is_first else contextlib.nullcontext()


def read(variable: tf.Variable) -> tf.Tensor:
    return variable.value()


def take(variable: tf.Variable, positions: tf.Tensor) -> tf.Tensor:
    return tf.gather(variable, positions)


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
    if replicas.count() == 1 or replicas.are_cut_off():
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


def hide_shape_from_workers(variable: tf.Variable) -> None:
    """For a resizable variable on a parameter server.

    A remote handle is sent along with its variable's shape, and an unknown size in that aborts the
    worker that receives it. A copy of the handle is sent without.
    """
    while hasattr(variable, "_v"):
        variable = variable._v
    with tf.init_scope(), tf.device(variable.device):
        copy = tf.raw_ops.Identity(input=variable.handle)
    copy._handle_data = variable.handle._handle_data
    variable._handle = copy
