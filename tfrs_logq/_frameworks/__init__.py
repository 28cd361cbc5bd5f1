"""The framework that Keras runs on.

`common/` says what each file provides, and holds the defaults. A framework's folder states only
what differs from them.
"""

import importlib.util
import os
from typing import TYPE_CHECKING, Any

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


NAME = _chosen()


def load(name: str) -> Any:
    """The running framework's file of this name, with the defaults for all that it leaves out."""
    defaults = importlib.import_module(f"{__name__}.common.{name}")
    path = f"{__name__}.{NAME}.{name}"
    if importlib.util.find_spec(path) is None:
        return defaults
    module = importlib.import_module(path)
    for key, default in vars(defaults).items():
        if not key.startswith("_"):
            vars(module).setdefault(key, default)
    return module


if TYPE_CHECKING:
    from tfrs_logq._frameworks.common import arrays as xp
    from tfrs_logq._frameworks.common import (
        context,
        ids,
        launch,
        onnx,
        replicas,
        tables,
        training,
        variables,
    )
else:
    # The defaults of the later files use the first two.
    xp = load("arrays")
    context = load("context")
    ids = load("ids")
    launch = load("launch")
    onnx = load("onnx")
    replicas = load("replicas")
    tables = load("tables")
    training = load("training")
    variables = load("variables")
