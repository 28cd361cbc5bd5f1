"""How Keras 3's state tree reaches state that is no Keras variable."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrs_logq import _callers


@dataclasses.dataclass
class Leaf:
    """As much of a Keras variable as a state tree asks for."""

    path: str
    current: Callable[[], Any]
    numpy: Callable[[], np.ndarray]
    assign: Callable[[Any], object]
    trainable: bool = False

    @property
    def value(self) -> Any:
        return self.current()


def if_asked(leaves: list[Leaf]) -> list[Leaf]:
    # Keras's other uses of a layer's `variables` take the shapes for fixed.
    return leaves if _callers.is_state_tree() else []
