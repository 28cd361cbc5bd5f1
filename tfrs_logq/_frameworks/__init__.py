"""The framework that Keras runs on. Each has a folder here, with the same file names.

`protocol/` says what each file provides, and `common/` holds what JAX and PyTorch share.
"""

import importlib
import os
from typing import Any

from tfrs_logq._frameworks.protocol.arrays import Arrays
from tfrs_logq._frameworks.protocol.context import Context
from tfrs_logq._frameworks.protocol.ids import Ids
from tfrs_logq._frameworks.protocol.launch import Launch
from tfrs_logq._frameworks.protocol.replicas import Replicas
from tfrs_logq._frameworks.protocol.variables import Variables
from tfrs_logq._frameworks.records import Array as Array
from tfrs_logq._frameworks.records import Size as Size
from tfrs_logq._frameworks.records import map_arrays as map_arrays

ASKS_FOR_KERAS_2 = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")
_SUPPORTED = ("tensorflow", "jax", "torch")


def _chosen() -> str:
    if ASKS_FOR_KERAS_2:
        return "tensorflow"
    import keras

    # On any other back end, our layers say that they cannot run.
    return name if (name := keras.backend.backend()) in _SUPPORTED else "tensorflow"


_NAME = _chosen()


def require_backend(owner: object, backend: str) -> None:
    if backend != _NAME:
        raise RuntimeError(
            f"{type(owner).__name__} needs Keras's TensorFlow, JAX or PyTorch back end, got "
            f'{backend!r}. Put `os.environ["KERAS_BACKEND"] = "tensorflow"`, "jax" or "torch" '
            "before the first import of Keras."
        )


def load(name: str) -> Any:
    """The file of this name in the running framework's folder."""
    return importlib.import_module(f"{__name__}.{_NAME}.{name}")


xp: Arrays = load("arrays")
context: Context = load("context")
ids: Ids = load("ids")
launch: Launch = load("launch")
replicas: Replicas = load("replicas")
variables: Variables = load("variables")
