"""Finds the installed Keras, back end and TFRS, and says how to fix versions that do not match."""

import importlib
import importlib.util
from types import ModuleType
from typing import Any

from tfrs_logq._frameworks import ASKS_FOR_KERAS_2, NAME, context


def _series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _install_tf_keras() -> str:
    series = _series(importlib.import_module("tensorflow").__version__)
    return f'pip install "tf-keras=={series}.*"'


def _require_matching_tf_keras() -> None:
    tf = importlib.import_module("tensorflow")
    need = f"TF_USE_LEGACY_KERAS selects tf-keras, which must match TensorFlow {tf.__version__}"
    try:
        version = importlib.import_module("tf_keras").__version__
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"{need}, but importing it failed ({error}). Run `{_install_tf_keras()}`."
        ) from error
    if _series(version) != _series(tf.__version__):
        raise ImportError(f"{need}, but it is {version}. Run `{_install_tf_keras()}`.")


if ASKS_FOR_KERAS_2:
    _require_matching_tf_keras()

keras: Any = context.keras()
require_tensorflow = context.require_tensorflow
IS_KERAS_3 = hasattr(keras, "ops")
# Keras 3.0 to 3.13 do not divide an activity regulariser by the number of rows.
DIVIDES_ACTIVITY_BY_ROWS = not (IS_KERAS_3 and int(keras.version().split(".")[1]) < 14)


def require_known_backend(owner: object) -> None:
    """Raises on a back end that we do not support. Each layer, loss and metric calls it."""
    if (backend := keras.backend.backend()) != NAME:
        raise RuntimeError(
            f"{type(owner).__name__} needs Keras's TensorFlow, JAX or PyTorch back end, got "
            f'{backend!r}. Put `os.environ["KERAS_BACKEND"] = "tensorflow"`, "jax" or "torch" '
            "before the first import of Keras."
        )


def import_tfrs() -> ModuleType:
    """`tensorflow_recommenders`, or an `ImportError` that says how to get it."""
    instead = "Use `tfrs_logq.layers.RetrievalLoss`, which takes the same embeddings."
    require_tensorflow("tfrs_logq.tasks", instead, ImportError)
    fixes = []
    if importlib.util.find_spec("tensorflow_recommenders") is None:
        fixes.append(
            f"It is not installed: run `{_install_tf_keras()}` and `pip install --no-deps "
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
