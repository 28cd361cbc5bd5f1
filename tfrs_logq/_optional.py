"""Keras is optional: `datasets`, `evaluation` and `serving` run without it."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path

_KERAS_AND_BACK_ENDS = ("keras", "tensorflow", "jax", "torch", "openvino")


@functools.cache
def _missing_package() -> str | None:
    """Tries the import only once, since Keras cannot be imported again after a failure."""
    try:
        importlib.import_module("tfrs_logq._keras.platform")
    except ModuleNotFoundError as error:
        package, _, part = (error.name or "").partition(".")
        if package in _KERAS_AND_BACK_ENDS and not (part and importlib.util.find_spec(package)):
            return package
        raise
    return None


def has_keras() -> bool:
    """Whether Keras and its back end are installed. An installation that is broken raises."""
    return _missing_package() is None


def imports_keras_at_once() -> bool:
    """Our command waits with that until it trains, so that its answers and errors are quick."""
    program = Path(sys.argv[0] if sys.argv else "")
    is_module = program.name == "-m" and sys.orig_argv[-len(sys.argv)] == "tfrs_logq"
    is_main = program.parts[-2:] == ("tfrs_logq", "__main__.py")
    return not (is_module or is_main or program.stem == "tfrs-logq") and has_keras()


def require_keras(what: str) -> None:
    if not has_keras():
        raise ImportError(
            f"{what} needs Keras and a back end, but {_missing_package()!r} is not installed. "
            "Install `keras` with one of `tensorflow`, `jax` and `torch`, and set the environment "
            "variable KERAS_BACKEND to that name."
        )
