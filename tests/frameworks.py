"""What a test needs of a framework, for the one that Keras runs on."""

import contextlib
import os

import numpy as np
import pytest

NAME = os.environ.get("KERAS_BACKEND", "tensorflow")

if NAME == "tensorflow":
    import tensorflow as tf

    keras, constant, float64 = tf.keras, tf.constant, contextlib.nullcontext
    sigmoid, softplus = tf.sigmoid, tf.nn.softplus
elif NAME == "jax":
    import jax
    import keras

    constant, sigmoid, softplus = jax.numpy.asarray, jax.nn.sigmoid, jax.nn.softplus

    def float64():
        return jax.enable_x64(True)
else:
    import keras
    import torch

    constant, float64 = torch.as_tensor, contextlib.nullcontext
    sigmoid, softplus = torch.sigmoid, torch.nn.functional.softplus


def to_numpy(x):
    return keras.ops.convert_to_numpy(x) if NAME == "torch" else np.asarray(x)


def embedding(table, **kwargs):
    layer = keras.layers.Embedding(*table.shape, **kwargs)
    layer.build((None,))
    layer.set_weights([table])
    return layer


def result(function, *arrays):
    """`function(*arrays)` in NumPy, without keeping any change of state on JAX."""

    def stateless(*arrays):
        with keras.StatelessScope():
            return function(*arrays)

    return to_numpy((jax.jit(stateless) if NAME == "jax" else function)(*map(constant, arrays)))


def value_and_gradients(function, arguments, names, *, variables=None, upstream=1.0, mode="eager"):
    """`function(**arguments)`, and the gradients of `sum(upstream * that)`.

    They are by the arguments with these `names`, and by the dict of Keras `variables`. JAX always
    compiles, which is quicker than its eager mode, and PyTorch never does.
    """
    run = {"tensorflow": _on_tensorflow, "jax": _on_jax, "torch": _on_torch}[NAME]
    value, gradients = run(function, arguments, names, variables or {}, np.asarray(upstream), mode)
    return to_numpy(value), {name: to_numpy(gradient) for name, gradient in gradients.items()}


def _on_tensorflow(function, arguments, names, variables, upstream, mode):
    def run(arguments):
        sources = {name: arguments[name] for name in names}
        with tf.GradientTape() as tape:
            tape.watch(sources)
            value = function(**arguments)
            total = tf.reduce_sum(value * tf.constant(upstream, value.dtype))
        gradients = tape.gradient(total, {**sources, **variables})
        return value, {name: tf.convert_to_tensor(g) for name, g in gradients.items()}

    if mode != "eager":
        specs = {k: tf.TensorSpec([None] * v.shape.rank, v.dtype) for k, v in arguments.items()}
        signature = None if mode == "static_xla" else [specs]
        run = tf.function(run, input_signature=signature, jit_compile=mode != "graph")
    return run(arguments)


def _on_jax(function, arguments, names, variables, upstream, mode):
    def total(sources, arguments):
        with keras.StatelessScope([(v, sources[name]) for name, v in variables.items()]):
            value = function(**{**arguments, **{name: sources[name] for name in names}})
        return (value * upstream.astype(value.dtype)).sum(), value

    sources = {name: arguments[name] for name in names}
    sources.update({name: variable.value for name, variable in variables.items()})
    return jax.jit(jax.grad(total, has_aux=True))(sources, arguments)[::-1]


def _on_torch(function, arguments, names, variables, upstream, mode):
    sources = {name: arguments[name].clone().requires_grad_() for name in names}
    value = function(**{**arguments, **sources})
    sources.update({name: variable.value for name, variable in variables.items()})
    total = (value * torch.as_tensor(upstream).to(value.dtype)).sum()
    return value, dict(zip(sources, torch.autograd.grad(total, [*sources.values()]), strict=True))


def skip_if_older_than_the_fixtures():
    """Keras cannot read the configs that a later Keras wrote for its own layers."""
    embedding_keys = keras.layers.Embedding(1, 1).get_config()
    input_keys = keras.layers.InputLayer((1,)).get_config()
    is_keras_3 = hasattr(keras, "ops")
    if not ("quantization_config" in embedding_keys if is_keras_3 else "optional" in input_keys):
        pytest.skip("This Keras is older than the one that wrote the file.")
