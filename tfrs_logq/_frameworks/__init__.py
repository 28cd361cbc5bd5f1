"""The framework that Keras runs on. Each has a folder here, with the same file names."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from tfrs_logq._frameworks.records import Array as Array
from tfrs_logq._frameworks.records import Size as Size
from tfrs_logq._frameworks.records import map_arrays as map_arrays

ASKS_FOR_KERAS_2 = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")


def _chosen() -> str:
    if ASKS_FOR_KERAS_2:
        return "tensorflow"
    import keras

    # On any other back end, our layers say that they cannot run.
    return name if (name := keras.backend.backend()) in ("jax", "torch") else "tensorflow"


NAME = _chosen()


def load(name: str) -> Any:
    """The file of this name in the running framework's folder."""
    return importlib.import_module(f"{__name__}.{NAME}.{name}")


if TYPE_CHECKING or NAME == "tensorflow":
    from tfrs_logq._frameworks.tensorflow import arrays as xp
    from tfrs_logq._frameworks.tensorflow import context, ids, launch, replicas, variables
elif NAME == "jax":
    from tfrs_logq._frameworks.jax import arrays as xp  # isort: skip
    from tfrs_logq._frameworks.common import context, ids, variables
    from tfrs_logq._frameworks.jax import launch, replicas
else:
    from tfrs_logq._frameworks.torch import arrays as xp  # isort: skip
    from tfrs_logq._frameworks.common import context, ids, variables
    from tfrs_logq._frameworks.torch import launch, replicas

__all__ = ["context", "ids", "launch", "replicas", "variables", "xp"]
