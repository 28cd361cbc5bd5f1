"""Checks of arrays, which fail as early as they can: at trace time, or else at run time."""

import functools
import math
import operator
import warnings
from typing import Any

from tfrs_logq._frameworks import Array, Size, xp
from tfrs_logq._frameworks.records import Record


def is_floating(x: Array) -> bool:
    return "float" in xp.dtype(x)


def rounded_from(dtype: str) -> int:
    """From this number on, a value of this dtype may be the rounding of another whole number."""
    significant_bits = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}
    return 2 ** significant_bits.get(dtype, 63)


def working_dtype(*arrays: Array) -> str:
    """Sums run in float32, or in float64 if any input is."""
    return "float64" if any(xp.dtype(x) == "float64" for x in arrays) else "float32"


def shape(x: Array) -> tuple[int | None, ...]:
    """The static shape of an array whose rank is known."""
    return xp.shape(x) or ()


def all_true(ids: Array) -> Array:
    """A mask with the shape of `ids`, even if that is unknown, and on their device."""
    return xp.equal(ids, ids)


def ranked(name: str, value: Array, ranks: tuple[int, ...], expected: str) -> Array:
    """`value` as an array with one of `ranks`; the first is assumed when its rank is unknown."""
    x = xp.asarray(value)
    if xp.shape(x) is None:
        return xp.ensure_shape(x, [None] * ranks[0])
    if xp.rank(x) not in ranks:
        raise ValueError(f"`{name}` must have shape {expected}, got {xp.shape(x)}.")
    return x


def floating(name: str, value: Array) -> Array:
    x = xp.asarray(value)
    if not is_floating(x):
        raise ValueError(f"`{name}` must be floating point, got {xp.dtype(x)}.")
    return x


class Checks:
    """Collects the conditions on the arguments of one call.

    A condition that is known at once raises `ValueError`. In a TensorFlow graph it becomes an
    assertion, which `after` waits for. Compiled code cannot raise, so there `or_nan` turns a
    result into NaN, and `or_else` keeps a failed call from changing any state. Conditions on an
    accelerator are read together, in one wait, when the first of those methods is called.
    """

    def __init__(self, given: Array | None = None) -> None:
        """`given` is the `verdict` of the caller's own checks, which these then include."""
        self._assertions: list[object] = []
        self._unasserted: list[Array] = [] if given is None else [given]
        self._pending: list[tuple[Array, str, tuple[Any, ...]]] = []

    def require(self, condition: Array, message: str, *values: Any) -> None:
        """`message` has a `{}` for each of `values`. A callable value is computed only if shown."""
        if xp.is_pending(condition):
            self._pending.append((condition, message, values))
        else:
            self._decide(condition, message, values)

    def _settle(self) -> None:
        pending, self._pending = self._pending, []
        conditions = [condition for condition, _, _ in pending]
        if conditions and not xp.known(functools.reduce(operator.and_, conditions)):
            for requirement in pending:
                self._decide(*requirement)

    def _decide(self, condition: Array, message: str, values: tuple[Any, ...]) -> None:
        holds = xp.known(condition)
        if holds:
            return
        shown = [value() if callable(value) else value for value in values]
        if holds is not None:
            raise ValueError(message.format(*map(_as_text, shown)))
        assertion = xp.assertion(condition, message, shown)
        if assertion is None:
            self._unasserted.append(condition)
        else:
            self._assertions.append(assertion)

    @property
    def verdict(self) -> Array | None:
        """Whether the checks that could not raise have passed. None if all could raise."""
        self._settle()
        return functools.reduce(operator.and_, self._unasserted) if self._unasserted else None

    def after(self, record: Record) -> Record:
        """The same arrays, available once every assertion so far has passed."""
        self._settle()
        return xp.after(self._assertions, record) if self._assertions else record

    def or_else(self, x: Array, fallback: Any) -> Array:
        """`x` once the checks pass, or `fallback` where a failure could not raise."""
        verdict = self.verdict
        return self.after(x) if verdict is None else xp.where(verdict, x, fallback)

    def or_nan(self, x: Array) -> Array:
        return self.or_else(x, math.nan)

    def counted(self, ids: Array, is_real: Array | None) -> Array | None:
        """Which of `ids` may change any state: the real ones, and none after a failure."""
        if self.verdict is None:
            return is_real
        return self.or_else(all_true(ids) if is_real is None else is_real, False)

    def same_size(self, name: str, size: Size, what: str, expected: Size) -> None:
        message = f"`{name}` has {{}} entries, but there are {{}} {what}."
        self.require(xp.equal(size, expected), message, size, expected)

    def same_first_sizes(self, x: Array, other: Array, message: str) -> None:
        """Compares two axes. `message` has a `{}` for both sizes of `x`, then those of `other`."""
        rows, columns = xp.size(x, 0), xp.size(x, 1)
        other_rows, other_columns = xp.size(other, 0), xp.size(other, 1)
        is_same = xp.equal(rows, other_rows) & xp.equal(columns, other_columns)
        self.require(is_same, message, rows, columns, other_rows, other_columns)

    def vector(self, name: str, value: Array, length: Size = None, what: str = "") -> Array:
        """`value` as [N], from [N], [N, 1] or [1, N]."""
        x = ranked(name, value, (1, 2), "[N] or [N, 1]")
        if xp.rank(x) == 2:
            rows, columns = xp.size(x, 0), xp.size(x, 1)
            message = f"`{name}` must have shape [N] or [N, 1], got [{{}}, {{}}]."
            if 1 not in shape(x):
                self.require(xp.equal(rows, 1) | xp.equal(columns, 1), message, rows, columns)
            x = xp.reshape(x, [rows * columns])
        if length is not None:
            self.same_size(name, xp.size(x), what, length)
        return x

    def per_item(self, name: str, value: Array, length: Size, what: str) -> Array:
        """Like `vector`, for numbers: a scalar is repeated for every entry."""
        x = xp.asarray(value, "float64")
        if xp.shape(x) == ():
            return xp.broadcast_to(x, [length])
        return self.vector(name, x, length, what)

    def booleans(self, name: str, x: Array) -> Array:
        """`x` as booleans. It may also hold the numbers 0 and 1."""
        if xp.dtype(x) == "string":
            raise ValueError(f"`{name}` must be boolean, got strings.")
        if xp.dtype(x) != "bool":
            message = f"`{name}` must hold booleans, or only 0 and 1, got values from {{}} to {{}}."
            is_binary = xp.all(xp.equal(x, 0) | xp.equal(x, 1))
            self.require(is_binary, message, lambda: xp.min(x), lambda: xp.max(x))
        return xp.cast(x, "bool")

    def probabilities(self, name: str, q: Array, exempt: Array | None = None) -> Array:
        """`q` in float32 or better, with every entry but the `exempt` ones in (0, 1]."""
        q = xp.cast(q, working_dtype(q))
        checked = q if exempt is None else xp.where(~exempt, q, 1)
        self.require(
            xp.all((checked > 0) & (checked <= 1)),
            f"`{name}` must hold probabilities in (0, 1] and no NaN, got values from {{}} to {{}}. "
            "If these are counts, divide them by their total, or use "
            "`tfrs_logq.frequency.ItemFrequency`.",
            lambda: xp.min(checked),
            lambda: xp.max(checked),
        )
        return q


class WarnOnce:
    """Gives each warning once. While a condition is being traced and is unknown, it gives none."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def warn(self, condition: Array, message: str) -> None:
        if message not in self._given and xp.known(condition):
            self._given.add(message)
            warnings.warn(message, UserWarning, stacklevel=3)


def _as_text(value: Any) -> object:
    if not xp.is_array(value):
        return value
    return "?" if xp.known(value) is None else xp.to_numpy(xp.stop_gradient(value))
