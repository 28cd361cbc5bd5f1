"""Under JAX, no shape may depend on the data."""


def shapes_are_fixed() -> bool:
    return True
