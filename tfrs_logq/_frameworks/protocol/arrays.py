"""The array functions, imported as `xp`. `keras.ops` would not do, since Keras 2 has none."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from tfrs_logq._frameworks.records import Array, Record, Size

Function: TypeAlias = Callable[..., Array]


class Arrays(Protocol):
    # These work as in NumPy. Dtypes are given by name, and positions are int32.
    reshape: Function
    expand_dims: Function
    broadcast_to: Function
    transpose: Function
    concat: Function
    arange: Function
    full: Function
    cast: Function
    exp: Function
    log: Function
    log1p: Function
    expm1: Function
    floor: Function
    sign: Function
    isfinite: Function
    isnan: Function
    where: Function
    sum: Function
    max: Function
    min: Function
    any: Function
    all: Function
    cumsum: Function
    einsum: Function
    sort: Function
    # So do these, and Python numbers stay so. In a TF1 graph, `==` compares identities.
    equal: Function
    not_equal: Function
    minimum: Function
    maximum: Function

    is_array: Function
    to_numpy: Function
    rank: Function
    reshape_like: Function
    ensure_shape: Function  # tells a tracer the sizes that it does not know
    sigmoid: Function
    softplus: Function
    divide_or_zero: Function
    exp_in_place: Function  # may overwrite its argument, as `+=` may
    copy: Function  # for a function that may overwrite its argument
    stop_gradient: Function
    # `(values, segments, count)`. Entries with a negative segment are dropped.
    segment_sum: Function
    segment_min: Function
    segment_max: Function
    top_k: Function  # along the last axis: values and positions, with ties to the first
    plain_python: Function  # a decorator that keeps AutoGraph and `torch.compile` out

    def asarray(self, value: Array, hint: str | None = None) -> Array:
        """`hint` is the dtype for Python numbers."""

    def dtype(self, x: Array) -> str: ...

    def shape(self, x: Array) -> tuple[int | None, ...] | None:
        """As much as is known while tracing."""

    def size(self, x: Array, axis: int = 0) -> Size: ...

    def size_bound(self, x: Array) -> Size:
        """`size(x)`. Where that depends on the data under TensorFlow's XLA, the most it can be."""

    def first(self, x: Array, count: Size) -> Array:
        """`x[:count]`."""

    def pad(self, x: Array, length: Size, value: Any = 0, axis: int = 0) -> Array:
        """`x` grown to `length` along `axis`."""

    def adder_where_equal(self, of_rows: Array, of_columns: Array, amount: Array) -> Function:
        """A function that adds `amount`, maybe in place, where a row's and a column's value agree.

        `amount` is a number, or one for each row.
        """

    def matmul(
        self, a: Array, b: Array, *, transpose_b: bool = ..., half: bool = ..., exact: bool = ...
    ) -> Array:
        """`half` lets the operands be rounded to bfloat16, and `exact` forbids any rounding."""

    def checksum(self, x: Array) -> Array:
        """An int32 for each entry along the first axis, equal wherever the bits are."""

    def take(self, x: Array, positions: Array, axis: int = 0) -> Array:
        """For an `x` that needs no gradient. A scalar position drops the axis."""

    def lookup(self, x: Array, positions: Array) -> Array:
        """`take` with a dense gradient."""

    def take_per_row(self, x: Array, positions: Array) -> Array:
        """[B, K] entries of a [B, N] matrix."""

    def put(self, x: Array, position: Array, value: Array) -> Array:
        """`x` with `x[position] = value`, for one position. It may overwrite `x`."""

    def add_at(self, x: Array, positions: Array, values: Array) -> Array:
        """`x` with `x[positions] += values`, where repeats add up. It may overwrite `x`."""

    def flags(self, positions: Array, count: Size) -> Array:
        """[count]: nonzero at `positions`, of which negative ones are dropped."""

    def find(self, ordered: Array, wanted: Array) -> Array:
        """Where each of `wanted` stands in the sorted, non-empty `ordered`, if it is there at all.

        Both are vectors, or both matrices that are searched row by row.
        """

    def codes(self, keys: Array) -> Array:
        """int32 codes in [0, N) that are equal exactly where the N `keys` are."""

    def wide(self) -> AbstractContextManager[object]:
        """A block in which 64-bit dtypes are real, if the device has them."""

    def beside(self, x: Any) -> AbstractContextManager[object]:
        """A block in which new arrays, and the results of `asarray`, are on the device of `x`."""

    def no_autocast(self, x: Array) -> AbstractContextManager[object]:
        """A block whose products keep their operands' dtype, whatever the caller has asked for."""

    def loop(self, step: Callable[[Array, Record], Record], state: Record, count: Array) -> Record:
        """`state = step(i, state)`, `count` times."""

    def branch(
        self, condition: Array, then: Callable[[], Record], otherwise: Callable[[], Record]
    ) -> Record:
        """For a condition on sizes. Both results must have one structure."""

    def instead_if(
        self, condition: Array, function: Callable[[Any], Record], given: object, otherwise: Record
    ) -> Record:
        """`function(given)` if a `condition` on values holds."""

    def traced_once(self, function: Callable[..., Record]) -> Callable[..., Record]:
        """`function`, compiled as seldom as can be. Nothing is differentiated through it.

        Positional arguments are records. Keyword arguments are hashable settings.
        """

    def known(self, condition: Array) -> bool | None:
        """The value of a scalar, or None while it is being traced."""

    def is_pending(self, condition: Array) -> bool:
        """Whether `known` would have to wait for an accelerator that runs behind Python."""

    def assertion(self, condition: Array, message: str, values: Sequence[Array]) -> object | None:
        """For a condition that is not `known`. None where the compiler would drop it."""

    def after(self, assertions: Sequence[object], record: Record) -> Record:
        """`record`, available once the `assertions` have passed."""

    def needs_gradient(self, x: Array) -> bool:
        """Whether a gradient is being recorded for `x`."""

    def derivative(self, function: Function, x: Array) -> Array:
        """The gradient of the sum of `function(x)`, as a constant."""

    def custom_gradient(
        self,
        forward: Callable[[Any, Any, bool], tuple[Array, Any]],
        backward: Callable[[Any, Array], tuple[Array, ...]],
        inputs: tuple[Array, ...],
        constants: object,
    ) -> Array:
        """A vector as long as `inputs[0]`, with first derivatives by `inputs`. Higher ones fail.

        `forward(inputs, constants, expects_gradient)` returns the vector and a record, from which
        `backward(record, upstream)` finds the gradients, also if none was expected.
        """
