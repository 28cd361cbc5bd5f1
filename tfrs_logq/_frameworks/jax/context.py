"""Under JAX, no shape may depend on the data."""

import contextlib
from collections.abc import Callable
from typing import Any

from tfrs_logq._frameworks.common.context import *  # noqa: F403
from tfrs_logq._frameworks.jax import arrays as xp
from tfrs_logq._frameworks.records import Array


def shapes_are_fixed() -> bool:
    return True


def may_be_training(x: Array = None) -> bool:
    return xp.needs_gradient(x)


def running_tower(
    owner: Any, parts: list[Any], training: bool | None
) -> contextlib.AbstractContextManager[Callable[[Array], Array]]:
    return contextlib.nullcontext(lambda x: x)
