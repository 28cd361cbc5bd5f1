"""PyTorch can cut an array to a size that depends on its values."""

from tfrs_logq._frameworks.records import Array


def positions(flags: Array) -> Array | None:
    return flags.nonzero()[:, 0].int()


def unique(ids: Array) -> tuple[Array, Array]:
    distinct, rows = ids.unique(return_inverse=True)
    return distinct, rows.int()
