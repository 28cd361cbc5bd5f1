"""Unit vectors with a bounded gradient."""

from tfrs_logq._frameworks import Array, xp

_SHORT = 0.01


def unit(vectors: Array) -> Array:
    """Zeros stay zeros. A very short vector gets the gradient that it would have at `_SHORT`."""
    fixed = xp.stop_gradient(vectors)
    # The true gradient grows as 1 / length, and Adam would remember a huge one for long.
    stretch = xp.maximum(_SHORT * _inverse_lengths(fixed), 1)
    vectors = vectors + (stretch - 1) * fixed
    return vectors * _inverse_lengths(vectors)


def _inverse_lengths(vectors: Array) -> Array:
    squares = xp.expand_dims(xp.sum(vectors * vectors, -1), -1)
    return xp.where(squares > 0, squares, 1) ** -0.5
