"""Corrected sampled softmax for two-tower retrieval, on a kernel that never holds all scores."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from tfrs_logq import _optional

if TYPE_CHECKING:
    from tfrs_logq import datasets as datasets
    from tfrs_logq import evaluation as evaluation
    from tfrs_logq import frequency as frequency
    from tfrs_logq import layers as layers
    from tfrs_logq import losses as losses
    from tfrs_logq import metrics as metrics
    from tfrs_logq import models as models
    from tfrs_logq import next_item as next_item
    from tfrs_logq import optimizers as optimizers
    from tfrs_logq import sampling as sampling
    from tfrs_logq import serving as serving
    from tfrs_logq import tasks as tasks

__version__ = "0.3.0"

_NUMPY_MODULES = ("datasets", "evaluation", "next_item", "serving")
_KERAS_MODULES = ("frequency", "layers", "losses", "metrics", "models", "optimizers", "sampling")


def _register_with_keras() -> list[str]:
    """Lets Keras load saved files that name our classes. Returns the modules that can be used."""
    from tfrs_logq._keras import base, platform

    for name in _KERAS_MODULES:
        importlib.import_module(f"{__name__}.{name}")
    # TFRS is slow to import, so it waits until a program or a saved file asks for `tasks`.
    base.register_lazily(f"{__name__}.tasks", "Retrieval")
    return [*_KERAS_MODULES, "tasks"] if platform.can_import_tfrs() else [*_KERAS_MODULES]


# `from tfrs_logq import *` gives only what can be imported here.
__all__ = [*_NUMPY_MODULES]
if _optional.imports_keras_at_once():
    __all__ += _register_with_keras()


def __getattr__(name: str) -> ModuleType:
    if name in (*_KERAS_MODULES, "tasks"):
        _optional.require_keras(f"{__name__}.{name}")
    elif name not in _NUMPY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
