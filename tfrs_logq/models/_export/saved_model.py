"""A recommender as a TensorFlow SavedModel."""

import contextlib
import importlib
import io
from typing import Any

from tfrs_logq import _files
from tfrs_logq._frameworks import Array
from tfrs_logq._keras import platform, specs
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.specs import Nest


def write(recommender: Any, path: Any, inputs: Nest, id_dtype: str, verbose: bool | None) -> None:
    """`inputs` holds our specs or TensorFlow's."""
    platform.require_tensorflow(
        "A SavedModel",
        'Export with `format="onnx"`, or save it as `.keras`, then load and export it with '
        "KERAS_BACKEND=tensorflow.",
    )
    tf = importlib.import_module("tensorflow")

    def named(where: specs.Path, spec: Any) -> Any:
        spec = spec.placeholder() if isinstance(spec, specs.Spec) else spec
        if not isinstance(spec, tf.TensorSpec) or spec.name:
            return spec
        name = "x"
        for key in where:
            name = key if isinstance(key, str) else f"{name}_{key}"
        return tf.TensorSpec(spec.shape, spec.dtype, name)

    def serve(x: Nest, exclude_ids: Array) -> dict[str, Array]:
        return dict(zip(("scores", "ids"), recommender(x, exclude_ids=exclude_ids), strict=True))

    excluded = tf.TensorSpec((None, None), id_dtype, "exclude_ids")
    signature = [specs.mapped_with_paths(named, inputs), excluded]
    archive = keras.export.ExportArchive()
    archive.track(recommender)
    archive.add_endpoint("serve", tf.function(serve, signature, autograph=False))
    writing = _files.replacing if _files.is_replaceable(path) else contextlib.nullcontext
    # Keras would print the name of the draft, and Keras 2 has no argument against that.
    with writing(path) as draft, contextlib.redirect_stdout(io.StringIO()) as report:
        archive.write_out(str(draft))
    if verbose is not False:
        print(report.getvalue().replace(str(draft), str(path)), end="")
