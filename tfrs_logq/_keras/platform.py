"""Which Keras, back end and TFRS there are, and the fix where they do not fit."""

import importlib
import importlib.util
from types import ModuleType
from typing import Any

from tfrs_logq._frameworks import ASKS_FOR_KERAS_2, xp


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

# Only `tf.keras` can be Keras 2.
keras: Any = (
    importlib.import_module("tensorflow").keras
    if xp.NAME == "tensorflow"
    else importlib.import_module("keras")
)
IS_KERAS_3 = hasattr(keras, "ops")


def require_known_backend(owner: object) -> None:
    """For the constructor of each layer, loss and metric."""
    backend = keras.backend.backend()
    if backend != xp.NAME:
        raise RuntimeError(
            f"{type(owner).__name__} needs Keras's TensorFlow, JAX or PyTorch back end, got "
            f'{backend!r}. Put `os.environ["KERAS_BACKEND"] = "tensorflow"`, "jax" or "torch" '
            "before the first import of Keras."
        )


def require_tensorflow(what: str, instead: str) -> None:
    if xp.NAME != "tensorflow":
        raise RuntimeError(f"{what} needs TensorFlow, but Keras runs on {xp.NAME!r}. {instead}")


def import_tfrs() -> ModuleType:
    """`tensorflow_recommenders`, or an `ImportError` that says how to get it."""
    if xp.NAME != "tensorflow":
        raise ImportError(
            f"tfrs_logq.tasks needs TensorFlow Recommenders, but Keras runs on {xp.NAME!r}. Use "
            "`tfrs_logq.layers.RetrievalLoss`, which takes the same embeddings."
        )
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
