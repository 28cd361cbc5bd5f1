"""Corrected sampled softmax for two-tower retrieval, on a kernel that never holds all scores."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from tfrs_logq import evaluation, frequency, layers, losses, metrics, models, sampling
from tfrs_logq._keras import base as _base
from tfrs_logq._keras import platform as _platform

if TYPE_CHECKING:
    from tfrs_logq import datasets, tasks

__version__ = "0.1.0"

__all__ = [
    "datasets",
    "evaluation",
    "frequency",
    "layers",
    "losses",
    "metrics",
    "models",
    "sampling",
    "tasks",
]
if not _platform.can_import_tfrs():
    # Otherwise `from tfrs_logq import *` would raise.
    __all__.remove("tasks")

_base.register_lazily(f"{__name__}.tasks", "Retrieval")


def __getattr__(name: str) -> ModuleType:
    # `tasks` needs TFRS and `datasets` needs the `examples` extra, so both load on first use.
    if name in ("datasets", "tasks"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
