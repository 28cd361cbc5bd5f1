"""One test for each assumption about the insides of JAX, PyTorch and their Keras back ends."""

import numpy as np
import pytest

from tests.frameworks import keras
from tfrs_logq import _frameworks
from tfrs_logq._keras import internals

pytestmark = pytest.mark.backends("jax", "torch")
on_jax, on_torch = pytest.mark.backends("jax"), pytest.mark.backends("torch")
private = _frameworks.load("private")


def test_keras_says_when_it_infers_shapes_or_runs_without_state():
    from tfrs_logq._frameworks.common.private import in_stateless_scope, in_symbolic_scope

    answers = set()

    class Asking(keras.Layer):
        def call(self, x):
            answers.add(in_symbolic_scope())
            return x

    Asking()(keras.Input((1,)))
    assert answers == {True} and not in_symbolic_scope() and not in_stateless_scope()
    with keras.StatelessScope() as scope:
        assert in_stateless_scope() and internals.stateless_call() is scope


@on_jax
def test_a_tracer_of_jax_grad_can_be_told_from_one_of_jit():
    import jax

    answers = []

    def ask(x):
        answers.append(private.is_differentiated(2 * x))
        return x

    jax.jit(ask)(1.0), jax.jit(jax.grad(ask))(1.0), jax.jvp(ask, [1.0], [1.0])
    assert answers == [False, True, True]


@on_jax
def test_a_keras_variable_can_be_resized_and_read_outside_a_step():
    variable = keras.Variable([1.0])
    private.allow_shape(variable, (2,))
    variable.assign([1.0, 2.0])
    with keras.StatelessScope([(variable, np.zeros(2, "float32"))]):
        assert private.held_value(variable).tolist() == [1, 2]


@on_torch
def test_onednn_multiplies_matrices():
    import torch

    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    product = private.onednn_product(*(torch.tensor(x).float() for x in (a, b)))
    assert product.tolist() == (a @ b).tolist()


@on_torch
def test_pytorch_says_when_a_backward_pass_runs():
    import torch

    answers, x = [private.is_in_backward_pass()], torch.ones((), requires_grad=True)
    x.register_hook(lambda _: answers.append(private.is_in_backward_pass()))
    (2 * x).backward()
    assert answers == [False, True]


@on_torch
def test_keras_lists_its_variables_as_parameters_by_their_paths():
    layer = keras.layers.Dense(1, name="dense")
    layer.build((1,))
    assert private.KERAS_PREFIX + "dense/kernel" in layer.state_dict()
    private.set_parameters(layer, {"only": layer.bias.value})
    assert list(layer.state_dict()) == [private.KERAS_PREFIX + "only"]


@on_torch
def test_to_reaches_a_module_through_one_method():
    import torch

    moves, module = [], private.MovedOnly()
    module.move, module.device = moves.append, torch.device("cpu")
    torch.nn.Sequential(module).to("meta", torch.bfloat16)
    assert moves == [torch.device("meta")]


@on_jax
def test_a_keras_variable_can_be_released_and_assigned():
    variable = keras.Variable([1.0])
    private.release(variable)
    assert private.held_value(variable) is None
    variable.assign([2.0])
    assert variable.numpy() == 2


@on_jax
def test_an_inner_trace_can_be_told_from_the_outer_one():
    import jax

    outer, inner = private.current_trace(), []
    jax.checkpoint(lambda x: inner.append(private.current_trace()))(1.0)
    assert private.current_trace() == outer != inner[0]


@on_torch
def test_keras_and_ddp_can_be_kept_off_a_model_or_its_parameters(tmp_path, monkeypatch):
    from torch import distributed

    kept, wrapped = (keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)]) for _ in range(2))
    private.keep_out_of_ddp(kept)
    named = wrapped.named_parameters(remove_duplicate=False)
    private.hide_from_ddp(wrapped, [name for name, _ in named if "kernel" in name])
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for model in kept, wrapped:
            model.compile("sgd", "mse")
            model.make_train_function()
    finally:
        distributed.destroy_process_group()
    assert kept.ddp_model is kept
    assert wrapped.ddp_model._get_ddp_logging_data()["total_parameter_size_bytes"] == 4
