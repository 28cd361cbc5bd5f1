"""Loads the packages that convert a tower to ONNX."""

import contextlib
import importlib.metadata
import logging
import re
import threading
import warnings
from collections.abc import Iterator

import numpy as np

from tfrs_logq import _optional
from tfrs_logq._frameworks import onnx as framework

_CONVERTING = threading.Lock()


@contextlib.contextmanager
def converting() -> Iterator[None]:
    """Runs one conversion at a time, and undoes what the converters do to global state."""
    with _CONVERTING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Loading jax2onnx draws random numbers and configures logging.
        random_state, handlers = np.random.get_state(), [*logging.root.handlers]
        try:
            for package in ("onnx", "onnxruntime", *framework.PACKAGES):
                _optional.require(package)
            for package, oldest in framework.PACKAGES.items():
                _require_version(package, oldest)
            yield
        finally:
            np.random.set_state(random_state)
            logging.root.handlers[:] = handlers


def _require_version(package: str, oldest: tuple[int, ...]) -> None:
    version = importlib.metadata.version(package)
    if tuple(map(int, re.findall(r"\d+", version))) < oldest:
        raise ImportError(
            f"The ONNX format needs {package} {'.'.join(map(str, oldest))} or later, got "
            f"{version}. Upgrade it, and Python too if pip finds no later one."
        )
