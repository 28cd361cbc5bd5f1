"""One test for each assumption about the insides of Keras and TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.distribute.ps_values import CachingVariable

from tests.workflows.toy import IS_KERAS_3, keras
from tfrs_logq import _callers
from tfrs_logq._frameworks.tensorflow import context, private
from tfrs_logq._keras import base, internals

pytestmark = pytest.mark.both_keras

X = np.ones((2, 1), np.float32)


class Probe(keras.Model):
    """Notes what `question` answers in each call."""

    def __init__(self, question):
        super().__init__()
        self.dense, self.mean = keras.layers.Dense(1), keras.metrics.Mean()
        answers = []
        self.answers = lambda: set(answers)
        self.forget = answers.clear
        self.ask = lambda: answers.append(question())

    def call(self, x):
        self.ask()
        return self.dense(x)


def built(question):
    model = Probe(question)
    model(X)
    model.compile("sgd", "mse")
    model.forget()
    return model


def fit(model, **arguments):
    model.fit(X, X, verbose=0, **arguments)
    return model


def test_a_tape_is_recording_in_fit_but_not_in_evaluate():
    model = built(context.may_be_training)
    model.evaluate(X, X, verbose=0)
    assert model.answers() == {False}
    assert True in fit(model).answers()


def test_a_tape_shows_what_it_watches_and_can_be_paused():
    x, y = tf.ones(1), tf.ones(1)
    with tf.GradientTape() as tape:
        tape.watch(x)
        assert private.is_on_tape(y, x) and not private.is_on_tape(y)
        with private.stop_recording():
            assert not private.has_tape()


@pytest.mark.parametrize("jit", [False, True])
def test_xla_shows_in_the_trace(jit):
    assert bool(tf.function(lambda: private.under_xla(), jit_compile=jit)()) == jit


def test_keras_names_the_graph_of_a_functional_call():
    answers = []

    class Layer(keras.layers.Layer):
        def call(self, x):
            answers.append(context.only_infers_shapes())
            return x

    Layer()(keras.Input((1,)))
    assert set(answers) == {True}


def test_keras_names_the_graph_in_which_it_rebuilds_a_model():
    model = Probe(context.only_infers_shapes)
    model.build_from_config({"input_shape": (2, 1)})
    assert model.answers() == {True}


@pytest.mark.parametrize(
    "ask",
    [
        context.only_infers_shapes,
        context.is_exporting,
        private.is_in_dataset_function,
    ],
)
def test_a_training_step_is_none_of_the_special_graphs(ask):
    assert not ask()
    model = fit(built(lambda: ask() if context.may_be_training() else False))
    assert model.answers() == {False}


def test_saving_a_saved_model_can_be_told(tmp_path):
    model = built(context.is_exporting)
    tf.saved_model.save(model, str(tmp_path))
    assert model.answers() == {True}


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_tf_data_names_the_graph_of_its_function(wrap):
    model = built(private.is_in_dataset_function)
    tf.data.Dataset.from_tensors(X).map(wrap(lambda x: model(x)))
    assert model.answers() == {True}


@pytest.mark.keras3
def test_the_state_tree_methods_are_on_the_stack_when_they_list_variables():
    class Listed(keras.layers.Layer):
        @property
        def variables(self):
            answers.append(_callers.is_state_tree())
            return []

    answers, model = [], Probe(bool)
    model.listed = Listed()
    model.compile("sgd")
    assert not model.variables and not any(answers)
    answers.clear()
    model.set_state_tree(model.get_state_tree())
    assert set(answers) == {True}


def test_a_variable_takes_a_copy_of_its_handle():
    """`tests/_frameworks/distribute/test_parameter_server.py` shows that workers then survive."""
    variable = tf.Variable([1], shape=[None])
    before = variable.handle
    private.hide_shape_from_workers(CachingVariable(variable))
    variable.assign([1, 2])
    assert variable.handle is not before
    assert tf.function(lambda: variable + 0, autograph=False)().numpy().tolist() == [1, 2]


def test_the_callback_list_is_on_the_stack():
    seen, other = [], keras.callbacks.Callback()
    source = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: seen.extend(_callers.callbacks_starting_with(source))
    )
    fit(built(bool), callbacks=[other, source])
    assert seen.index(other) < seen.index(source)
    assert _callers.callbacks_starting_with(source) == []


def test_a_keras_mask_is_an_attribute_of_its_tensor():
    embedded = keras.layers.Embedding(2, 1, mask_zero=True)(tf.constant([[1, 0]]))
    assert internals.keras_mask(embedded).numpy().tolist() == [[True, False]]
    assert internals.keras_mask(tf.ones(1)) is None


def test_only_keras_2_flags_a_compiled_loss():
    model, loss = built(bool), keras.losses.MeanSquaredError()
    assert not internals.compile_divides_by_replicas(loss)
    model.compile("sgd", loss)
    fit(model)
    assert internals.compile_divides_by_replicas(loss) == (not IS_KERAS_3)


def test_a_layer_lists_its_metrics_in_one_place():
    layer = keras.layers.Layer()
    layer.held = [keras.metrics.Mean()]
    assert len(layer.metrics) == 1
    internals.forget_metrics(layer)
    assert layer.metrics == [] and len(layer.held) == 1


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("by_name", [False, True])
def test_arguments_pass_unchanged(graph, by_name):
    seen = []

    class Layer(base.Layer):
        def call(self, first, second=None):
            seen.append(second)
            return first

    embed = keras.layers.Embedding(2, 1, mask_zero=True)

    def run():
        masked = embed(tf.constant([[1, 0]]))
        ragged = tf.ragged.constant([["a"], []])
        for value in (None, [[1, 2], [3], []], [[], []], ragged, np.array([2**60]), masked):
            Layer()(masked, second=value) if by_name else Layer()(masked, value)
            assert seen[-1] is value
        return Layer()([[1, 2], [3]])

    assert (tf.function(run, autograph=False) if graph else run)().to_list() == [[1, 2], [3]]


def test_a_size_that_depends_on_data_has_a_static_bound():
    @tf.function(jit_compile=True)
    def sizes(values):
        kept = tf.boolean_mask(values, values > 0)
        return tf.size(kept), tf.size(private.without_dynamic_size(kept, 0))

    assert list(map(int, sizes(tf.constant([1, 0, 2, 0, 0])))) == [2, 5]


@pytest.mark.keras2
@pytest.mark.parametrize("with_ids", [False, True])
def test_tfrs_shows_whether_a_corpus_has_ids(with_ids):
    import tensorflow_recommenders as tfrs

    ids = tf.constant([7, 3]) if with_ids else None
    dataset = tf.data.Dataset.from_tensors((ids, X) if with_ids else X)
    for corpus in (dataset, tfrs.layers.factorized_top_k.BruteForce().index(tf.constant(X), ids)):
        assert internals.corpus_lacks_ids(tfrs.metrics.FactorizedTopK(corpus)) != with_ids


def test_an_optimizer_says_where_a_weights_moments_are_and_whether_it_decays():
    dense, adam = keras.layers.Dense(2), keras.optimizers.Adam(weight_decay=0.1)
    dense.build((None, 3))
    adam.exclude_from_weight_decay([dense.bias])
    adam.build(dense.weights)
    moments = internals.adam_moments(adam, internals.index_in(adam, dense.bias))
    assert [tuple(moment.shape) for moment in moments] == [(2,), (2,)]
    assert [internals.is_decayed(adam, weight) for weight in dense.weights] == [True, False]


def test_adam_can_be_built_with_other_moments():
    dense, adam = keras.layers.Dense(2, use_bias=False), keras.optimizers.Adam()
    dense.build((None, 3))
    shapes = {"first": (3, 4), "second": (2,)}
    internals.build_adam(
        adam, dense.weights, lambda x: [internals.add_slot(adam, x, *s) for s in shapes.items()]
    )
    adam.build(dense.weights)
    moments = internals.adam_moments(adam, internals.index_in(adam, dense.kernel))
    assert list(map(id, moments)) == list(map(id, adam.variables[-2:]))
    assert [tuple(moment.shape) for moment in moments] == [*shapes.values()]


def test_a_variable_can_pass_on_what_a_checkpoint_gives_it(tmp_path):
    path = tf.train.Checkpoint(x=tf.Variable([1.0, 2.0])).write(str(tmp_path / "x"))
    variable, taken = tf.Variable(0.0), []
    private.intercept_restoring(variable, lambda _, value: taken.extend(value.numpy()) or True)
    tf.train.Checkpoint(x=variable).read(path)
    assert (variable.numpy(), taken) == (0, [1, 2])


def test_adam_has_the_steps_that_lazy_adam_overrides():
    own = [] if hasattr(keras, "ops") else ["_deduplicate_sparse_grad"]
    assert {"_apply_weight_decay", "_clip_gradients", *own} <= set(dir(keras.optimizers.Adam))


@pytest.mark.keras3
def test_a_loss_scaler_asks_check_finite():
    scaler = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())
    scaler.check_finite = lambda gradients: keras.ops.array(True)
    weight = keras.Variable([0.0])
    scaler.apply([keras.ops.array([np.inf])], [weight])
    assert np.isinf(weight.numpy()).all()
