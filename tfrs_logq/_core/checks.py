"""Input checks that fail as early as they can: at construction, at trace time or at run time."""

import math
import numbers
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from tfrs_logq._core import tracing

Nest = TypeVar("Nest")
# A tensor, or what a caller may pass for one: an array, a variable, nested lists.
TensorLike: TypeAlias = tf.Tensor
# A scalar tensor, or a Python integer where the size is known at trace time.
Size: TypeAlias = tf.Tensor


def integer(name: str, value: Any, minimum: int | None = 1) -> int:
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_integer or (minimum is not None and value < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise ValueError(f"`{name}` must be an integer{bound}, got {value!r}.")
    return int(value)


def positive_number(name: str, value: Any) -> float:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 < float(value) < math.inf:
        raise ValueError(f"`{name}` must be a positive, finite number, got {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False, None):
        raise ValueError(f"`{name}` must be True or False, got {value!r}.")
    return bool(value)


def flag_or_auto(name: str, value: Any) -> bool | Literal["auto"]:
    if value not in (True, False, None, "auto"):
        raise ValueError(f'`{name}` must be True, False or "auto", got {value!r}.')
    return "auto" if value == "auto" else bool(value)


def limit(name: str, value: Any) -> int | None:
    """A positive integer, or None for no limit, as 0 and less also mean."""
    return None if value is None else max(integer(name, value, None), 0) or None


def optional_id(name: str, value: Any) -> int | str | None:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if not isinstance(value, str | bytes | None):
        raise ValueError(f"`{name}` must be an integer, a string or None, got {value!r}.")
    return value.decode() if isinstance(value, bytes) else value


def one_of(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {choices}, got {value!r}.")
    return value


def ranked(name: str, value: Any, ranks: tuple[int, ...], expected: str) -> tf.Tensor:
    """`value` as a tensor with one of `ranks`; the first is assumed when its rank is unknown."""
    tensor = tf.convert_to_tensor(value)
    if tensor.shape.rank is None:
        return tf.ensure_shape(tensor, [None] * ranks[0])
    if tensor.shape.rank not in ranks:
        raise ValueError(f"`{name}` must have shape {expected}, got {tensor.shape}.")
    return tensor


def floating(name: str, value: Any) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value)
    if not tensor.dtype.is_floating:
        raise ValueError(f"`{name}` must be floating point, got {tensor.dtype.name}.")
    return tensor


def working_dtype(*tensors: tf.Tensor) -> tf.DType:
    """Sums run in float32, or in float64 if any input is."""
    return tf.float64 if any(tensor.dtype == tf.float64 for tensor in tensors) else tf.float32


def size(tensor: tf.Tensor, axis: int = 0) -> Size:
    known = tf.compat.dimension_value(tensor.shape[axis])
    return tf.shape(tensor)[axis] if known is None else known


def same(a: Size, b: Size) -> tf.Tensor | bool:
    """Never use `==` on what may be a tensor: in a TF1 graph it compares identities."""
    return tf.equal(a, b) if tf.is_tensor(a) or tf.is_tensor(b) else a == b


class Checks:
    """Collects the conditions of one call.

    A condition that is known at once raises `ValueError`. In a graph it becomes an assertion, which
    `after` waits for. XLA drops assertions, so there `or_nan` turns the result into NaN.
    """

    def __init__(self) -> None:
        self._assertions: list[tf.Operation] = []
        self._unasserted: list[tf.Tensor] = []

    def require(self, condition: Any, message: str, *values: Any) -> None:
        """`message` has a `{}` for each of `values`."""
        if not tf.is_symbolic_tensor(condition):
            if not condition:
                shown = ("?" if tf.is_symbolic_tensor(v) else np.asarray(v) for v in values)
                raise ValueError(message.format(*shown))
        elif tracing.under_xla():
            self._unasserted.append(condition)
        else:
            first, *rest = message.split("{}")
            data = [first, *(part for pair in zip(values, rest, strict=True) for part in pair)]
            tensors = [tf.convert_to_tensor(part) for part in data]
            self._assertions.append(tf.raw_ops.Assert(condition=condition, data=tensors))

    @property
    def may_give_nan(self) -> bool:
        return bool(self._unasserted)

    def after(self, tensors: Nest) -> Nest:
        """The same nest of tensors, available once every assertion so far has passed."""
        if not self._assertions:
            return tensors
        with tf.control_dependencies(self._assertions):
            return tracing.map_tensors(tf.identity, tensors)

    def or_else(self, tensor: tf.Tensor, fallback: Any) -> tf.Tensor:
        """`tensor` once the checks pass, or `fallback` where a failure could not raise."""
        if self._unasserted:
            return tf.where(tf.reduce_all(self._unasserted), tensor, fallback)
        return self.after(tensor)

    def or_nan(self, tensor: tf.Tensor) -> tf.Tensor:
        return self.or_else(tensor, tf.constant(math.nan, tensor.dtype))

    def same_size(self, name: str, size: Any, what: str, expected: Any) -> None:
        message = f"`{name}` has {{}} entries, but there are {{}} {what}."
        self.require(same(size, expected), message, size, expected)

    def vector(self, name: str, value: Any, length: Any = None, what: str = "") -> tf.Tensor:
        """`value` as [N], from [N], [N, 1] or [1, N]."""
        tensor = ranked(name, value, (1, 2), "[N] or [N, 1]")
        if tensor.shape.rank == 2:
            rows, columns = size(tensor, 0), size(tensor, 1)
            message = f"`{name}` must have shape [N] or [N, 1], got [{{}}, {{}}]."
            if 1 not in tensor.shape.as_list():
                self.require(same(rows, 1) | same(columns, 1), message, rows, columns)
            tensor = tf.reshape(tensor, [rows * columns])
        if length is not None:
            self.same_size(name, size(tensor), what, length)
        return tensor

    def per_item(self, name: str, value: Any, length: Any, what: str) -> tf.Tensor:
        """Like `vector`, for numbers: a scalar stands for every entry."""
        tensor = tf.convert_to_tensor(value, dtype_hint=tf.float64)
        if tensor.shape.rank == 0:
            return tf.fill([length], tensor)
        return self.vector(name, tensor, length, what)

    def probabilities(self, name: str, q: tf.Tensor, exempt: tf.Tensor | None = None) -> tf.Tensor:
        """`q` in float32 or better, with every entry but the `exempt` ones in (0, 1]."""
        q = tf.cast(q, working_dtype(q))
        checked = q if exempt is None else tf.where(exempt, tf.ones_like(q), q)
        is_sound = tf.reduce_all((checked > 0) & (checked <= 1))
        if not tf.is_symbolic_tensor(is_sound) and is_sound:
            return q
        smallest, largest = tf.reduce_min(checked), tf.reduce_max(checked)
        self.require(
            is_sound,
            f"`{name}` must hold probabilities in (0, 1] and no NaN, got values from {{}} to {{}}. "
            "If these are counts, divide them by their total, or use "
            "`tfrs_logq.frequency.ItemFrequency`.",
            smallest,
            largest,
        )
        return q
