"""`SampledSoftmax` against worked values and the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks
from tests.frameworks import constant, embedding, keras, to_numpy
from tests.problems import make_loss
from tests.sampled_cases import LAYOUTS, NEGATIVES, OWN, Case, build
from tfrs_logq import losses
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import SampledSoftmax

LOSSES = ["logq", "refined", "bilateral", "weighted"]
SEQUENCES = np.float32([[[1, 0], [1, 0]], [[9, 9], [0, 1]]])
SEQUENCE_ROWS = [[0.56598, 1.27830], [0, 0.27225]]


def worked_table(**kwargs):
    table = np.zeros((41, 2))
    table[[10, 20, 30, 40]] = [[1, 0], [0.5, 0.5], [0, 1], [-1, 0]]
    return embedding(table, **kwargs)


def worked_layer(tower=None, loss=None, **options):
    return SampledSoftmax(
        tower or worked_table(),
        ItemFrequency.from_counts([10, 20, 30, 40], [4, 3, 2, 1]),
        loss or losses.LogQSoftmax(reduction="none"),
        temperature=None if loss else 0.5,
        **options,
    )


@pytest.mark.parametrize(
    ("ids", "queries", "negatives", "loss", "rows"),
    [
        ([10, 20, 30], [[1, 0], [1, 0], [0, 1]], "batch", None, [0.56598, 1.27830, 0.27225]),
        (
            [[10, 20], [0, 30]],
            [[[1, 0], [1, 0]], [[9, 9], [0, 1]]],
            "batch",
            None,
            [[0.56598, 1.27830], [0, 0.27225]],
        ),
        ([10, 20, 30], [[1, 0], [1, 0], [0, 1]], "all", None, [0.41972, 1.41972, 0.49381]),
        ([[10, 20], [30, 0]], [[1, 0], [0, 1]], "batch", None, [[0.23954, 0.43943], [0.27225, 0]]),
        ([[10, 20], [30, 0]], [[1, 0], [0, 1]], "all", None, [[0.14293, 0.34901], [0.49381, 0]]),
        (
            [[10, 20], [30, 0]],
            [[1, 0], [0, 1]],
            "all",
            (0.25, 0.5),
            [[-0.79498, -0.79498], [-0.22428, 0]],
        ),
    ],
)
def test_worked_values(ids, queries, negatives, loss, rows):
    loss = loss and losses.BilateralSoftmax(*loss, reduction="none")
    layer = worked_layer(loss=loss, negatives=negatives, padding_id=0)
    assert_allclose(frameworks.result(layer, np.float32(queries), np.array(ids)), rows, atol=1e-5)


def test_worked_values_with_own_negatives():
    layer, queries = worked_layer(padding_id=0), np.float32([[1, 0], [1, 0], [0, 1]])
    rows = layer(queries, [10, 20, 30], negative_ids=[[40], [0], [20]])
    assert_allclose(to_numpy(rows), [0.57013, 1.27830, 0.32678], atol=1e-5)


def pairs():
    """Every pair of a layout, a source of negatives and a loss meets once."""
    for row, layout in enumerate(LAYOUTS):
        for column, negatives in enumerate(NEGATIVES):
            if frameworks.NAME != "jax" or row % 2 == column % 2:
                yield layout, negatives, LOSSES[(row + column + row // 2) % 4]


@pytest.mark.parametrize(("layout", "negatives", "loss"), list(pairs()))
def test_values_and_gradients_match_the_reference(layout, negatives, loss):
    with frameworks.float64():
        case = Case(layout, negatives)
        case.check(loss, case.run(build(negatives, make_loss(loss))))


@pytest.mark.parametrize(
    ("layout", "negatives", "loss"),
    [
        ("flat", "mixed", "refined"),
        ("heads", "batch", "logq"),
        ("sequence", "batch", "no_positive"),
        ("several", "uniform", "bilateral"),
        ("several", "batch", "refined"),
    ],
)
def test_own_negatives_match_the_reference(layout, negatives, loss):
    with frameworks.float64():
        case = Case(layout, negatives, OWN)
        case.check(loss, case.run(build(negatives, make_loss(loss))))


@pytest.mark.parametrize(("layout", "negatives"), [("sequence", "mixed"), ("several", "batch")])
def test_in_tiles(layout, negatives, small_tiles):
    with frameworks.float64():
        case = Case(layout, negatives)
        case.check("bilateral", case.run(build(negatives, make_loss("bilateral"))))


def functional(*layers):
    x = ids = keras.Input((), dtype="int32")
    for layer in layers:
        x = layer(x)
    return keras.Model(ids, x)


@pytest.mark.both_keras
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: keras.Sequential([x]), functional])
def test_a_tower_that_masks_zero_declares_the_padding(wrap):
    layer = worked_layer(wrap(worked_table(mask_zero=True)))
    rows = frameworks.result(layer, SEQUENCES, np.array([[10, 20], [0, 30]]))
    assert_allclose(rows, SEQUENCE_ROWS, atol=1e-5)


@pytest.mark.both_keras
@pytest.mark.parametrize("wrap", [lambda *x: keras.Sequential([*x]), functional])
def test_a_mask_behind_a_lookup_declares_nothing(wrap):
    tower = wrap(keras.layers.Lambda(lambda ids: ids + 1), worked_table(mask_zero=True))
    assert worked_layer(tower).get_config()["padding_id"] is None


@pytest.mark.both_keras
@pytest.mark.parametrize("hidden", [40, 30, 10**6])
def test_a_masked_position_makes_no_row_and_no_candidate(hidden):
    layer, masking = worked_layer(), keras.layers.Masking(9.0)
    ids = np.array([[10, 20], [hidden, 30]])
    rows = frameworks.result(lambda queries, ids: layer(masking(queries), ids), SEQUENCES, ids)
    assert_allclose(rows, SEQUENCE_ROWS, atol=1e-5)


@pytest.mark.both_keras
def test_a_mask_on_flat_queries_is_ignored():
    queries = embedding(np.float32([[1, 0], [0, 1]]), mask_zero=True)(constant([0, 0, 1]))
    rows = worked_layer()(queries, [10, 20, 30])
    assert_allclose(to_numpy(rows), [0.56598, 1.27830, 0.27225], atol=1e-5)


@pytest.mark.both_keras
def test_nothing_but_padding_leaves_batch_statistics_alone():
    norm = keras.layers.BatchNormalization(momentum=0.5)
    layer = worked_layer(functional(worked_table(), norm), padding_id=0)

    def statistics(ids):
        layer(SEQUENCES, np.array(ids), training=True)
        return norm.get_weights()[2:]

    assert_allclose(statistics([[0, 0], [0, 0]]), [[0, 0], [1, 1]])
    moved = statistics([[10, 10], [10, 30]])
    assert_allclose(moved, [[0.25, 0.25], [0.625, 0.625]])
    assert_allclose(statistics([[0, 0], [0, 0]]), moved)
    arguments = {"query_embeddings": constant(SEQUENCES), "item_ids": constant([[0, 0], [0, 0]])}
    _, gradients = frameworks.value_and_gradients(
        lambda **given: layer(**given, training=True), arguments, [], variables={"": norm.gamma}
    )
    assert_allclose(gradients[""], 0)


@pytest.mark.both_keras
@pytest.mark.parametrize("encoder_first", [True, False])
def test_a_sequential_tower_can_be_shared_with_a_sequence_encoder(encoder_first):
    tower, ids = keras.Sequential([worked_table()]), np.array([[10, 20], [0, 30]])
    layer = None if encoder_first else worked_layer(tower, padding_id=0)
    tower(constant(ids))
    rows = (layer or worked_layer(tower, padding_id=0))(SEQUENCES, ids)
    assert_allclose(to_numpy(rows), SEQUENCE_ROWS, atol=1e-5)
