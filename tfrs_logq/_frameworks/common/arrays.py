"""The array functions, imported as `xp`. `keras.ops` would not do, since Keras 2 has none."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from tfrs_logq._frameworks.records import Array, Record, Size

Function: TypeAlias = Callable[..., Array]

FIRST_DERIVATIVES_ONLY = (
    "The tfrs_logq kernel has no second-order or forward-mode gradients. Call the loss on a score "
    "matrix, as `loss(labels, scores)`, to get them."
)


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
equal: Function = operator.eq
not_equal: Function = operator.ne
minimum: Function
maximum: Function

is_array: Function
to_numpy: Function = np.asarray
rank: Function = np.ndim
sigmoid: Function
softplus: Function
divide_or_zero: Function
exp_in_place: Function  # may overwrite its argument, as `+=` may
stop_gradient: Function
# `(values, segments, count)`. Entries with a negative segment are dropped.
segment_sum: Function
segment_min: Function
segment_max: Function
top_k: Function  # along the last axis: values and positions, with ties to the first
asarray: Function  # `(value, hint=None)`, where `hint` is the dtype for Python numbers
pad: Function  # `(x, length, value=0, axis=0)`: `x` grown to `length` along `axis`
matmul: Function  # `(a, b, transpose_b=False, exact=False)`, where `exact` forbids TF32
checksum: Function  # an int32 for each entry along the first axis, equal wherever the bits are
# `(of_rows, of_columns, amount)`: a function that adds `amount`, maybe in place, where a row's and
# a column's value agree. `amount` is a number, or one for each row.
adder_where_equal: Callable[..., Function]

# `(x, positions, axis=0)`, for an `x` that needs no gradient. A scalar position drops the axis.
take: Function
lookup: Function  # `take` along the first axis, with a dense gradient
take_per_row: Function  # [B, K] entries of a [B, N] matrix
add_at: Function  # `x[positions] += values`, where repeats add up. It may overwrite `x`.
flags: Function  # `(positions, count)`: nonzero at `positions`, of which negative ones are dropped
codes: Function  # int32 codes in [0, N) that are equal exactly where N keys are
# `(ordered, wanted)`: where each stands in the sorted, non-empty `ordered`, if it is there at all.
# Both are vectors, or both matrices that are searched row by row.
find: Function

known: Callable[[Array], bool | None]  # the value of a scalar, or None while it is being traced
needs_gradient: Callable[[Array], bool]  # whether one is being recorded for this array
# `(forward, backward, inputs, constants)`: a vector as long as `inputs[0]`, with first derivatives
# by `inputs`. Higher ones fail. `forward(inputs, constants, expects_gradient)` returns the vector
# and a record, from which `backward(record, upstream)` finds the gradients, expected or not.
custom_gradient: Function


def plain_python(function: Any) -> Any:
    """A decorator that keeps AutoGraph and `torch.compile` out."""
    return function


def copy(x: Array) -> Array:
    """For a function that may overwrite its argument."""
    return x


def ensure_shape(x: Array, sizes: object) -> Array:
    """Tells a tracer the sizes that it does not know."""
    return x


def reshape_like(x: Array, like: Array) -> Array:
    return x.reshape(like.shape)


def dtype(x: Array) -> str:
    return x.dtype.name


def shape(x: Array) -> tuple[int | None, ...] | None:
    """As much as is known while tracing."""
    return tuple(x.shape)


def size(x: Array, axis: int = 0) -> Size:
    return x.shape[axis]


def size_bound(x: Array) -> Size:
    """`size(x)`. Where that depends on the data under TensorFlow's XLA, the most it can be."""
    return x.shape[0]


def first(x: Array, count: Size) -> Array:
    """`x[:count]`."""
    return x if count == x.shape[0] else x[:count]


def put(x: Array, position: Array, value: Array) -> Array:
    """`x` with `x[position] = value`, for one position. It may overwrite `x`."""
    x[position] = value
    return x


def wide() -> AbstractContextManager[object]:
    """A block in which 64-bit dtypes are real, if the device has them."""
    return nullcontext()


def beside(x: Any) -> AbstractContextManager[object]:
    """A block in which new arrays, and the results of `asarray`, are on the device of `x`."""
    return nullcontext()


def no_autocast(x: Array) -> AbstractContextManager[object]:
    """A block whose products keep their operands' dtype, whatever the caller has asked for."""
    return nullcontext()


def loop(step: Callable[[Array, Record], Record], state: Record, count: Array) -> Record:
    """`state = step(i, state)`, `count` times."""
    for index in range(int(count)):
        state = step(index, state)
    return state


def branch(condition: Array, then: Callable[[], Record], otherwise: Callable[[], Record]) -> Record:
    """For a condition on sizes. Both results must have one structure."""
    return then() if condition else otherwise()


def traced_once(function: Callable[..., Record]) -> Callable[..., Record]:
    """`function`, compiled as seldom as can be. Nothing is differentiated through it.

    Positional arguments are records. Keyword arguments are hashable settings.
    """
    return function


def is_pending(condition: Array) -> bool:
    """Whether `known` would have to wait for an accelerator that runs behind Python."""
    return False


def assertion(condition: Array, message: str, values: Sequence[Array]) -> object | None:
    """For a condition that is not `known`. None where the compiler would drop it."""
    return None


def after(assertions: Sequence[object], record: Record) -> Record:
    """`record`, available once the `assertions` have passed."""
    return record
