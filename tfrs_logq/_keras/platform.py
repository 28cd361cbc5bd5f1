"""Which Keras, back end and TFRS there are, and the fix where they do not fit."""

import importlib
import importlib.util
import os
from types import ModuleType

import tensorflow as tf


def _series(version: str) -> str:
    return ".".join(version.split(".")[:2])


_INSTALL_TF_KERAS = f'pip install "tf-keras=={_series(tf.__version__)}.*"'


def _require_matching_tf_keras() -> None:
    need = f"TF_USE_LEGACY_KERAS selects tf-keras, which must match TensorFlow {tf.__version__}"
    try:
        version = importlib.import_module("tf_keras").__version__
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"{need}, but importing it failed ({error}). Run `{_INSTALL_TF_KERAS}`."
        ) from error
    if _series(version) != _series(tf.__version__):
        raise ImportError(f"{need}, but it is {version}. Run `{_INSTALL_TF_KERAS}`.")


if os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True"):
    _require_matching_tf_keras()

IS_KERAS_3 = hasattr(tf.keras, "ops")


def require_tensorflow_backend(owner: object) -> None:
    """For the constructor of each layer, loss and metric."""
    backend = tf.keras.backend.backend()
    if backend != "tensorflow":
        raise RuntimeError(
            f"{type(owner).__name__} needs Keras's TensorFlow back end, got {backend!r}. Put "
            '`os.environ["KERAS_BACKEND"] = "tensorflow"` before the first import of Keras or '
            "TensorFlow."
        )


def import_tfrs() -> ModuleType:
    """`tensorflow_recommenders`, or an `ImportError` that says how to get it."""
    fixes = []
    if importlib.util.find_spec("tensorflow_recommenders") is None:
        fixes.append(
            f"It is not installed: run `{_INSTALL_TF_KERAS}` and `pip install --no-deps "
            "tensorflow-recommenders`, which also works on macOS."
        )
    if IS_KERAS_3:
        fixes.append(
            'It needs Keras 2, but `tf.keras` is Keras 3: put `os.environ["TF_USE_LEGACY_KERAS"] = '
            '"1"` before the first import of TensorFlow.'
        )
    if fixes:
        raise ImportError(
            f"tfrs_logq.tasks needs TensorFlow Recommenders. {' '.join(fixes)} Or use "
            "`tfrs_logq.layers.RetrievalLoss`, which works without it under both Keras versions."
        )
    return importlib.import_module("tensorflow_recommenders")


def can_import_tfrs() -> bool:
    return not IS_KERAS_3 and importlib.util.find_spec("tensorflow_recommenders") is not None
