"""A JAX program sees the whole batch, however many devices hold it. So there is one replica."""

from tfrs_logq._frameworks.records import Array


def count() -> int:
    return 1


def index() -> int:
    return 0


def gather(x: Array) -> Array:
    return x


def pooled(x: Array) -> tuple[Array, int]:
    return x, 1


total = divisor = gather
