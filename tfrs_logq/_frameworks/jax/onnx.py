"""jax2onnx converts a JAX function."""

import jax

from tfrs_logq._frameworks.common.onnx import OPSET, Converter, Job


def _convert(job: Job) -> bytes:
    import jax2onnx

    signature = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype, _ in job.signature("batch")]
    model = jax2onnx.to_onnx(job.function, signature, input_names=list(job.examples), opset=OPSET)
    return model.SerializeToString()


PACKAGES: dict[str, tuple[int, ...]] = {"jax2onnx": (0, 12, 1)}
CONVERTERS: tuple[Converter, ...] = (_convert,)
