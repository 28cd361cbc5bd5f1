"""Corrected sampled softmax for two-tower retrieval, on a kernel that never holds all scores."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from tfrs_logq import _optional, counting, datasets, evaluation, next_item, serving
from tfrs_logq._version import __version__ as __version__

if TYPE_CHECKING:
    from tfrs_logq import tasks as tasks

_KERAS_MODULES = ("frequency", "layers", "losses", "metrics", "models", "optimizers", "sampling")

# `from tfrs_logq import *` gives only what can be imported here.
__all__ = ["counting", "datasets", "evaluation", "next_item", "serving"]
if _optional.has_keras():
    # Importing these lets Keras load saved files that name their classes.
    from tfrs_logq import frequency, layers, losses, metrics, models, optimizers, sampling  # noqa: F401
    from tfrs_logq._keras import base as _base
    from tfrs_logq._keras import platform as _platform

    __all__ += _KERAS_MODULES
    # TFRS is slow to import, so it waits until a program or a saved file asks for `tasks`.
    _base.register_lazily(f"{__name__}.tasks", "Retrieval")
    if _platform.can_import_tfrs():
        __all__ += ["tasks"]


def __getattr__(name: str) -> ModuleType:
    if name not in (*_KERAS_MODULES, "tasks"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _optional.require_keras(f"{__name__}.{name}")
    return importlib.import_module(f"{__name__}.{name}")
