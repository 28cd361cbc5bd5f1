"""PyTorch: eager, on any device."""

import builtins
import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import torch

from tfrs_logq._frameworks.common.arrays import FIRST_DERIVATIVES_ONLY, Function
from tfrs_logq._frameworks.common.private import in_symbolic_scope
from tfrs_logq._frameworks.records import Array, Size, arrays_of, map_arrays, refilled
from tfrs_logq._frameworks.torch import private

# `with torch.device(...)` would slow every operation down.
_DEVICE: contextvars.ContextVar[Any] = contextvars.ContextVar("device", default=None)

# Arrays, dtypes and shapes

is_array = torch.is_tensor
reshape = torch.reshape
expand_dims = torch.unsqueeze
broadcast_to = torch.broadcast_to
concat = torch.cat
copy = torch.clone


def to_numpy(x: Array) -> np.ndarray:
    if not is_array(x):
        return np.asarray(x)
    return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True).copy()


@functools.cache
def has_float64(device: Any) -> bool:
    """Apple's GPU has none."""
    try:
        torch.zeros((), dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def _torch_dtype(name: str, device: Any) -> Any:
    return torch.float32 if name == "float64" and not has_float64(device) else getattr(torch, name)


def cast(x: Array, dtype: str) -> Array:
    if isinstance(x, int | float):
        # Copying a number to an accelerator would wait for it.
        return full((), x, dtype)
    device = _DEVICE.get() or (x.device if is_array(x) else None)
    return torch.as_tensor(x, dtype=_torch_dtype(dtype, device), device=device)


def transpose(x: Array, axes: Sequence[int] = (1, 0)) -> Array:
    return x.permute(*axes)


def asarray(value: Array, hint: str | None = None) -> Array:
    value = value.value if isinstance(value, keras.Variable) else value
    if not is_array(value) and hasattr(value, "__array__"):
        # A copy, since PyTorch takes no array that is read-only or runs backwards.
        value = np.array(value)
        if value.dtype.name == "bfloat16":
            return cast(value.astype(np.float32), "bfloat16")
        value = torch.from_numpy(value)
    if is_array(value):
        return cast(value, dtype(value))
    if hint is None and isinstance(value, float):
        hint = "float32"
    return torch.as_tensor(value, device=_DEVICE.get()) if hint is None else cast(value, hint)


def dtype(x: Array) -> str:
    return str(x.dtype).removeprefix("torch.")


def arange(count: Size) -> Array:
    return torch.arange(count, dtype=torch.int32, device=_DEVICE.get())


def full(sizes: Sequence[Size], value: Any, dtype: str) -> Array:
    device = _DEVICE.get()
    return torch.full(sizes, value, dtype=_torch_dtype(dtype, device), device=device)


def pad(x: Array, length: Size, value: Any = 0, axis: int = 0) -> Array:
    sizes = [length - old if i == axis else old for i, old in enumerate(x.shape)]
    return torch.cat([x, x.new_full(sizes, value)], axis) if sizes[axis] else x


# Elementwise

exp = torch.exp
log = torch.log
log1p = torch.log1p
expm1 = torch.expm1
floor = torch.floor
sign = torch.sign
sigmoid = torch.sigmoid
isfinite = torch.isfinite
isnan = torch.isnan
where = torch.where


def softplus(x: Array) -> Array:
    # Beyond the threshold it is `x`, which the default of 20 makes wrong in float64.
    return torch.nn.functional.softplus(x, threshold=40)


def minimum(a: Array, b: Array) -> Array:
    if is_array(a):
        return a.minimum(b) if is_array(b) else a.clamp(max=b)
    return b.clamp(max=a) if is_array(b) else builtins.min(a, b)


def maximum(a: Array, b: Array) -> Array:
    if is_array(a):
        return a.maximum(b) if is_array(b) else a.clamp(min=b)
    return b.clamp(min=a) if is_array(b) else builtins.max(a, b)


def divide_or_zero(a: Array, b: Array) -> Array:
    is_zero = b == 0
    return torch.where(is_zero, 0, a / torch.where(is_zero, 1, b))


def exp_in_place(x: Array) -> Array:
    # On AMD's CPUs, `exp` takes three times as long.
    return x.mul_(math.log2(math.e)).exp2_()


def adder_where_equal(of_rows: Array, of_columns: Array, amount: Array) -> Callable[[Array], Array]:
    cells = _few_equal_cells(of_rows, of_columns) if of_rows.device.type == "cpu" else None
    if not is_array(amount):
        amount = of_rows.new_full(of_rows.shape, amount, dtype=torch.float32)
    if cells is None:
        is_equal = of_rows[:, None] == of_columns
        return lambda x: x.add_(torch.where(is_equal, amount[:, None], 0))
    return lambda x: x.index_put_(cells, x[cells] + amount[cells[0]])


def _few_equal_cells(of_rows: Array, of_columns: Array) -> tuple[Array, Array] | None:
    """By sorting. On a CPU, comparing every pair takes as long as the matrix product."""
    ordered, order = of_rows.sort()
    starts = torch.searchsorted(ordered, of_columns)
    counts = torch.searchsorted(ordered, of_columns, right=True) - starts
    if 16 * counts.sum() > len(of_rows) * len(of_columns):
        return None
    columns = torch.repeat_interleave(counts)
    offsets = starts + counts - counts.cumsum(0)
    return order[offsets[columns] + torch.arange(len(columns), device="cpu")], columns


# Reductions and products

any = torch.any
all = torch.all
einsum = torch.einsum


def sum(x: Array, axis: Any = None) -> Array:
    return torch.sum(x, axis, dtype=x.dtype)


def cumsum(x: Array) -> Array:
    return torch.cumsum(x, 0, dtype=x.dtype)


def max(x: Array, axis: Any = None) -> Array:
    return torch.amax(x, axis) if x.numel() else torch.full_like(sum(x, axis), _extreme(x, -1))


def min(x: Array, axis: Any = None) -> Array:
    return torch.amin(x, axis) if x.numel() else torch.full_like(sum(x, axis), _extreme(x, 1))


def _extreme(x: Array, sign: int) -> Any:
    return sign * (math.inf if x.is_floating_point() else torch.iinfo(x.dtype).max)


def matmul(a: Array, b: Array, *, transpose_b: bool = False, exact: bool = False) -> Array:
    b = b.T if transpose_b else b
    is_large = a.is_cpu and a.dtype == torch.float32 and a.numel() > 2**12 and b.numel() > 0
    if not (is_large and torch.backends.mkldnn.is_available()) or torch.is_grad_enabled():
        return a @ b
    return private.onednn_product(a, b)


def checksum(x: Array) -> Array:
    return sum(x.reshape(len(x), -1 if len(x) else 1).contiguous().view(torch.int32), 1)


# Indexing and sorting


def _segments(reduction: str, x: Array, segments: Array, count: Size) -> Array:
    start = 0 if reduction == "sum" else _extreme(x, 1 if reduction == "amin" else -1)
    rest = x.shape[segments.ndim :]
    # Dropped entries go to a spare segment.
    places = torch.where(segments < 0, count, segments).reshape(-1).long()
    x, result = x.reshape(len(places), *rest), x.new_full([count + 1, *rest], start)
    if reduction == "sum":
        return result.index_add(0, places, x)[:count]
    return result.scatter_reduce_(0, places, x, reduction)[:count]


segment_sum = functools.partial(_segments, "sum")
segment_min = functools.partial(_segments, "amin")
segment_max = functools.partial(_segments, "amax")


def take(x: Array, positions: Array, axis: int = 0) -> Array:
    if not is_array(positions):
        return x.select(axis, positions)
    if positions.ndim == 1:
        return x.index_select(axis, positions)
    taken = x.index_select(axis, positions.reshape(-1))
    return taken.reshape([*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]])


lookup = take


def take_per_row(x: Array, positions: Array) -> Array:
    return torch.gather(x, 1, positions.long())


def add_at(x: Array, positions: Array, values: Array) -> Array:
    return x.index_add_(0, positions.reshape(-1), values.flatten(0, positions.ndim - 1))


def flags(positions: Array, count: Size) -> Array:
    table = positions.new_zeros([count + 1], dtype=torch.uint8)
    return table.index_fill_(0, positions.clamp(min=-1).reshape(-1).long(), 1)[:count]


def top_k(x: Array, k: Size) -> tuple[Array, Array]:
    if not x.is_cpu:
        # Finding the rows with ties would wait for the device.
        best, positions = x.sort(stable=True, descending=True)
        return best[..., :k], positions[..., :k].int()
    # `torch.topk` breaks ties in any way. Only rows with a tie at the edge need a whole sort.
    best, positions = torch.topk(x, builtins.min(k + 1, x.shape[-1]))
    if 0 < k < x.shape[-1]:
        is_tied = best[..., k] == best[..., k - 1]
        positions[is_tied] = x[is_tied].argsort(stable=True, descending=True)[..., : k + 1]
    positions = positions[..., :k].sort().values
    best, order = x.gather(-1, positions).sort(stable=True, descending=True)
    return best, positions.gather(-1, order).int()


def sort(x: Array) -> Array:
    return torch.sort(x).values


def find(ordered: Array, wanted: Array) -> Array:
    found = torch.searchsorted(ordered, wanted.contiguous(), out_int32=True)
    return found.clamp_(max=ordered.shape[-1] - 1)


def codes(keys: Array) -> Array:
    return torch.unique(keys, return_inverse=True)[1].int()


# Control

# Shapes depend on values here, so `torch.compile` would compile again and again.
plain_python = torch.compiler.disable


@contextlib.contextmanager
def beside(x: Array) -> Iterator[None]:
    token = _DEVICE.set(x.device if is_array(x) else _DEVICE.get() or keras.ops.zeros(()).device)
    try:
        yield
    finally:
        _DEVICE.reset(token)


def no_autocast(x: Array) -> contextlib.AbstractContextManager[object]:
    return torch.autocast(x.device.type, enabled=False)


# Checks


def known(condition: Array) -> bool | None:
    # Keras infers shapes on made-up values.
    return None if is_array(condition) and in_symbolic_scope() else bool(condition)


def is_pending(condition: Array) -> bool:
    return is_array(condition) and not condition.is_cpu and not in_symbolic_scope()


# Gradients

stop_gradient = torch.detach


def needs_gradient(x: Array) -> bool:
    return is_array(x) and x.requires_grad and torch.is_grad_enabled()


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(state: Any, forward: Any, backward: Any, *inputs: Array) -> Array:
        result, saved = forward(inputs)
        state.find_gradients, state.structure = backward, map_arrays(lambda _: 0, saved)
        state.save_for_backward(*arrays_of(saved))
        return result.clone()

    @staticmethod
    def backward(state: Any, upstream: Array) -> tuple[Array, ...]:
        saved = state.saved_tensors
        with torch.no_grad(), beside(upstream), no_autocast(upstream):
            found = state.find_gradients(refilled(state.structure, saved), upstream)
        if torch.is_grad_enabled():
            found = [_RefusingDerivatives.apply(gradient, upstream, *saved) for gradient in found]
        return None, None, *found

    @staticmethod
    def jvp(*_: object) -> None:
        raise ValueError(FIRST_DERIVATIVES_ONLY)


class _RefusingDerivatives(torch.autograd.Function):
    @staticmethod
    def forward(state: Any, gradient: Array, *sources: Array) -> Array:
        return gradient.clone()

    @staticmethod
    def backward(*_: object) -> None:
        raise ValueError(FIRST_DERIVATIVES_ONLY)


def custom_gradient(forward: Function, backward: Function, inputs: Any, constants: Any) -> Array:
    expects_gradient = builtins.any(map(needs_gradient, inputs))
    constants = map_arrays(torch.detach, constants)
    return _Operation.apply(lambda x: forward(x, constants, expects_gradient), backward, *inputs)
