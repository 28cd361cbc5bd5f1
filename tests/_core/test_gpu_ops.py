"""Outside XLA, a step on a GPU must stay there, and must run with deterministic operations.

The list of GPU kernels is TensorFlow's own registry. Its Linux wheel is the CUDA build, and
registers them whether or not the machine has a GPU.
"""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from tests._core.test_kernel import EVERYTHING
from tests.problems import make_loss, problem
from tests.sampled_cases import COUNTS, HISTORY, ITEMS, OWN, PADDED, TABLE, Case, build
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import RetrievalLoss, TopK

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="lists no GPU kernels")

# Replaced or folded before placement, or a side branch that gives a message.
NOT_ON_THE_PATH = {"Const", "Placeholder", "NoOp", "Assert", "PyFunc"}
# With `enable_op_determinism()`, their GPU kernels raise.
NONDETERMINISTIC = {"Bincount", "DenseBincount", "RaggedBincount", "SparseBincount"}


@functools.cache
def gpu_kernels(op):
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]


def runs_on_gpu(node):
    def allows(rule):
        given = node.attr[rule.name]
        return {*(given.list.type or [given.type])} - {0} <= {*rule.allowed_values.list.type}

    return node.op not in NONDETERMINISTIC and any(
        all(map(allows, kernel.constraint)) for kernel in gpu_kernels(node.op)
    )


def misfits(function, *arguments):
    """The operations, outside what XLA compiles, that a GPU would hand back to the host."""

    def any_batch(x):
        spec = tf.type_spec_from_value(x)
        return spec._unbatch()._batch(None)

    specs = tf.nest.map_structure(any_batch, arguments)
    graph = tf.function(function).get_concrete_function(*specs).graph.as_graph_def()
    library = {f.signature.name: f for f in graph.library.function}

    def reached(nodes):
        for node in nodes:
            yield node
            for name in (f.name for a in node.attr.values() for f in (a.func, *a.list.func)):
                if name and not library[name].attr["_XlaMustCompile"].b:
                    yield from reached(library[name].node_def)

    return {
        (node.op, *(tf.as_dtype(a.type).name for _, a in sorted(node.attr.items()) if a.type))
        for node in reached(graph.node)
        if node.op not in NOT_ON_THE_PATH and not runs_on_gpu(node)
    }


def step_of(layer):
    def step(arguments):
        sources = [x for x in arguments.values() if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            loss = layer(**arguments, training=True)
        return loss, tape.gradient(loss, [*sources, *layer.trainable_weights])

    return step


def test_the_check_finds_operations_without_a_kernel():
    flags = tf.zeros([3], tf.uint8)
    assert misfits(lambda x: tf.math.unsorted_segment_max(x, [0, 0, 1], 2), flags) == {
        ("UnsortedSegmentMax", "uint8", "int32", "int32")
    }


@pytest.mark.parametrize(
    ("loss", "features"),
    [("bilateral", EVERYTHING), ("logq", ("q", "merge")), ("focal", ("q", "hits", "exclude"))],
)
def test_from_embeddings(loss, features):
    batch = problem(features)
    layer = RetrievalLoss(make_loss(loss), **batch.settings())
    assert misfits(step_of(layer), batch.arguments(np.float32)) == set()


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize(("layout", "negatives"), [("sequence", "batch"), ("several", "mixed")])
def test_from_ids(layout, negatives, is_ragged):
    frequency = ItemFrequency.from_counts(ITEMS, COUNTS)
    layer = build(
        negatives, tower=tf.keras.layers.Embedding(*TABLE.shape), frequency=frequency, dtype=None
    )
    lists = tf.RaggedTensor.from_tensor if is_ragged else tf.constant
    queries = Case(layout, "batch").queries.astype("float32")
    arguments = {
        "query_embeddings": lists(queries) if queries.ndim == 3 else tf.constant(queries),
        "item_ids": lists(PADDED),
        "exclude_ids": lists(HISTORY),
        "negative_ids": tf.constant(OWN),
    }
    assert misfits(step_of(layer), arguments) == set()


def test_the_search():
    assert misfits(TopK(TABLE, k=2), tf.zeros([4, 3]), tf.constant(HISTORY)) == set()
