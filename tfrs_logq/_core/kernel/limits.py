"""The sizes at which the kernel changes its ways, for the device at hand."""

import dataclasses
import os

import tensorflow as tf

from tfrs_logq._core import tracing

XLA_SWITCH = "TFRS_LOGQ_XLA"


def _widths(largest: int) -> tuple[int, ...]:
    """Eight for each doubling, so that padding wastes at most an eighth."""
    widths = [128]
    while widths[-1] < largest:
        widths.append(widths[-1] + max(128, 2 ** (widths[-1].bit_length() - 4)))
    return tuple(widths)


@dataclasses.dataclass(frozen=True)
class Limits:
    # Up to this many scores are formed at once, with nothing to compile.
    small_scores: int = 160**2
    tile_bytes: int = 2**24
    min_rows: int = 64
    max_rows: int = 256
    # The kernel's own XLA compiles once per shape. So rows are padded to one of `capacities` or to
    # a power of two, of which only the real tiles are run, and columns to one of `widths`.
    capacities: tuple[int, ...] = (256, 2048)
    # For rows within `capacities`, where a compilation costs more than much padding.
    few_widths: tuple[int, ...] = (256, 512, 768, 1024, 1536, 2048)
    # Up to the last of these, one tile spans all columns, which saves a matrix product.
    widths: tuple[int, ...] = _widths(2**15)
    # The tile's width beyond that.
    chunk_columns: int = 2**13
    # Fewer columns are not searched for copies.
    min_merged: int = 257
    min_hardest: int = 64
    lanes: int = 1
    compiles: bool = True


_CPU = Limits(lanes=min(4, os.cpu_count() or 1))
# Inside the caller's XLA, lanes would take turns, and each size of a merged batch is compiled.
_CPU_UNDER_XLA = Limits(max_rows=512, min_merged=2048)
_GPU = Limits(
    small_scores=2048**2,
    tile_bytes=2**27,
    max_rows=4096,
    capacities=(4096,),
    widths=_widths(2**17),
    chunk_columns=2**15,
    min_merged=2048,
)


def for_device() -> Limits:
    has_gpu = bool(tf.config.get_visible_devices("GPU"))
    limits = _GPU if has_gpu else _CPU_UNDER_XLA if tracing.under_xla() else _CPU
    return limits if _uses_xla(has_gpu) else dataclasses.replace(limits, compiles=False)


def _uses_xla(has_gpu: bool) -> bool:
    given = os.environ.get(XLA_SWITCH, "")
    if given not in ("", "0", "1"):
        raise ValueError(
            f'The environment variable {XLA_SWITCH} must be "0" or "1", got {given!r}.'
        )
    # A GPU that this TensorFlow was not built for comes from a plug-in, such as Apple's Metal.
    is_plugged_in = has_gpu and not tf.test.is_built_with_gpu_support()
    return given == "1" if given else tf.test.is_built_with_xla() and not is_plugged_in
