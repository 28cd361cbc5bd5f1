"""The array functions of the framework that Keras runs on. The rest imports this as `xp`.

Each framework has one file here with the same names; `tensorflow.py` documents them. Arithmetic,
comparisons of order, `&`, `|`, `~` and `^` are the arrays' own. Equality is not: in a TF1 graph
`==` compares identities. Dtypes go by name.
"""

import os
from typing import TYPE_CHECKING

from tfrs_logq._backend.records import Array as Array
from tfrs_logq._backend.records import Size as Size
from tfrs_logq._backend.records import map_arrays as map_arrays

ASKS_FOR_KERAS_2 = os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True")


def _chosen() -> str:
    if ASKS_FOR_KERAS_2:
        return "tensorflow"
    import keras

    # On any other back end, our layers say that they cannot run, and `evaluation` still works.
    return name if (name := keras.backend.backend()) in ("jax", "torch") else "tensorflow"


NAME = _chosen()

if TYPE_CHECKING or NAME == "tensorflow":
    from tfrs_logq._backend.tensorflow import *  # noqa: F403
elif NAME == "jax":
    from tfrs_logq._backend.jax import *  # noqa: F403
else:
    from tfrs_logq._backend.torch import *  # noqa: F403
