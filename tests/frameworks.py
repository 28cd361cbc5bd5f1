"""What a test needs of a framework, for the one that Keras runs on."""

import contextlib
import functools
import itertools
import os

import numpy as np
import pytest

NAME = os.environ.get("KERAS_BACKEND", "tensorflow")
# The mode of `compiled` for a call that is made once. Eager JAX compiles every operation.
QUICKEST = "xla" if NAME == "jax" else "eager"

if NAME == "tensorflow":
    import tensorflow as tf

    keras, constant, float64 = tf.keras, tf.constant, contextlib.nullcontext
    sigmoid, softplus = tf.sigmoid, tf.nn.softplus
    gather, stack, transpose = tf.gather, tf.stack, tf.transpose
elif NAME == "jax":
    import jax
    import keras

    constant, sigmoid, softplus = jax.numpy.asarray, jax.nn.sigmoid, jax.nn.softplus
    stack, transpose = jax.numpy.stack, jax.numpy.transpose

    def float64():
        return jax.enable_x64(True)
else:
    import keras
    import torch

    constant, float64 = torch.as_tensor, contextlib.nullcontext
    sigmoid, softplus = torch.sigmoid, torch.nn.functional.softplus
    stack, transpose = torch.stack, torch.t

if NAME != "tensorflow":
    # So that a file whose tests are partly TensorFlow's alone can import the name.
    tf = None

    def gather(table, rows):
        return constant(table)[rows]


def on_tensorflow(*values):
    """A case of `parametrize` for what only TensorFlow has."""
    return pytest.param(*values, marks=pytest.mark.backends("tensorflow"))


def under_xla(*values):
    """A case of `parametrize` for compiled code, where nothing can raise."""
    return pytest.param(*values, marks=pytest.mark.backends("tensorflow", "jax"))


def thinned(values, step):
    """All of `values`, or every `step`th on JAX, which compiles each case."""
    return values[:: step if NAME == "jax" else 1]


def combinations(**axes):
    """Parametrizes over the product of `axes`. On JAX their values take turns instead."""
    columns = [[x if hasattr(x, "marks") else pytest.param(x) for x in a] for a in axes.values()]
    rows = itertools.product(*columns)
    if NAME == "jax":
        rows = itertools.islice(
            zip(*map(itertools.cycle, columns), strict=False), max(map(len, columns))
        )
    cases = [
        pytest.param(*(x.values[0] for x in row), marks=[mark for x in row for mark in x.marks])
        for row in rows
    ]
    return pytest.mark.parametrize(tuple(axes), cases)


def to_numpy(x):
    return keras.ops.convert_to_numpy(x) if NAME == "torch" else np.asarray(x)


def narrow(values):
    """A list as an array of 32 bits, which PyTorch would not choose for integers."""
    array = constant(values)
    return array.int() if NAME == "torch" and not array.is_floating_point() else array


def to_list(x):
    return to_numpy(x).tolist()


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


def compiled(function, mode, *layers, unknown_axes=0, autograph=False):
    """`function` in the mode "eager", "graph" or "xla", keeping the state of `layers`.

    Only TensorFlow has graphs, and traces without the sizes of the first `unknown_axes`. JAX
    compiles in either of the two modes, and PyTorch in neither.
    """
    if mode == "eager" or NAME == "torch":
        return function
    if NAME == "jax":
        return _jitted(function, [variable for layer in layers for variable in layer.variables])
    options, traced = {"jit_compile": mode == "xla", "autograph": autograph}, []

    def spec(x):
        return tf.TensorSpec(
            [None if i < unknown_axes else n for i, n in enumerate(x.shape)], x.dtype
        )

    def run(*arrays):
        if not traced:
            signature = list(map(spec, arrays)) if unknown_axes else None
            traced.append(tf.function(function, signature, **options))
        return traced[0](*arrays)

    return run


def _jitted(function, variables):
    @functools.partial(jax.jit, donate_argnums=0)
    def stateless(values, *arrays):
        with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
            outputs = function(*arrays)
        return outputs, list(map(scope.get_current_value, variables))

    def run(*arrays):
        outputs, values = stateless([variable.value for variable in variables], *arrays)
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        return outputs

    return run


def on_host(function, arrays):
    """Gives `function` a nest of arrays in NumPy, each time that the code runs."""
    if NAME == "jax":
        jax.debug.callback(lambda given: function(jax.tree.map(np.array, given)), arrays)
    elif NAME == "torch":
        function(keras.tree.map_structure(to_numpy, arrays))
    else:

        def unflattened(*values):
            function(tf.nest.pack_sequence_as(arrays, list(map(np.array, values))))

        tf.numpy_function(unflattened, tf.nest.flatten(arrays), [])


def second_derivative(function, x):
    if NAME == "jax":
        return to_numpy(jax.jit(jax.grad(jax.grad(function)))(x))
    if NAME == "torch":
        return to_numpy(torch.autograd.functional.hessian(function, x))
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            value = function(x)
        slope = inner.gradient(value, x)
    return to_numpy(outer.gradient(slope, x))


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
