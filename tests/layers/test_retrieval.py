"""The layer's worked values, its ids and probabilities, and its answers to bad input."""

import numpy as np
import pytest
import tensorflow as tf

from tests.problems import assert_matches_reference, problem
from tfrs_logq import losses
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers import RetrievalLoss

Q = [0.4, 0.3, 0.2, 0.1]
FREQUENCY = ItemFrequency.from_counts([1, 2], [80, 20])
TWO = np.zeros((2, 3), np.float32)
SEQUENCES = np.zeros((2, 4, 3), np.float32)
THREE = np.zeros((3, 3), np.float32)


@pytest.mark.parametrize(
    ("loss", "settings", "temperature", "q", "query_ids", "rows"),
    [
        ("LogQSoftmax", (), 0.5, Q, None, [0.60674, 1.31906, 0.45970]),
        ("NoPositiveSoftmax", (), 0.5, Q, None, [-0.36332, 1.11328, -0.02773]),
        ("RefinedSoftmax", (), 0.5, Q, None, [0.52790, 1.39731, 0.67938]),
        ("BilateralSoftmax", (0.25, 0.5), None, Q, None, [-0.18166, 0.55664, -0.01386]),
        ("BilateralSoftmax", (0.25, 0.5), None, Q, [7, 7, 9], [-0.28053, -0.28053, -0.01386]),
        ("BilateralSoftmax", (0.25, 0.5), None, Q, [7, 9, 9], [-0.18166, 0.78848, 0.05785]),
        ("BilateralSoftmax", (1, 1, 1.1), 0.5, None, [7, 7, 9], [-2.24296, -2.24296, -1.50188]),
    ],
)
def test_worked_values(loss, settings, temperature, q, query_ids, rows):
    loss = getattr(losses, loss)(*settings, reduction="none")
    value = RetrievalLoss(loss, temperature=temperature)(
        [[1.0, 0], [1, 0], [0, 1]],
        [[1, 0], [0.5, 0.5], [0, 1], [-1, 0]],
        candidate_sampling_probability=q,
        candidate_ids=[0, 1, 2, 3],
        query_ids=query_ids,
    )
    np.testing.assert_allclose(value, rows, atol=1e-5)


@pytest.mark.parametrize(
    "given",
    [
        {"candidate_sampling_probability": [0.8, 0.2]},
        {"candidate_sampling_probability": [[0.8], [0.2]]},
        {"candidate_sampling_probability": tf.constant([0.8, 0.2], tf.float64)},
        {"candidate_ids": [1, 2]},
        {"candidate_ids": [[1], [2]]},
    ],
)
def test_q_in_every_form(given):
    frequency = FREQUENCY if "candidate_ids" in given else None
    layer = RetrievalLoss(losses.LogQSoftmax(reduction="none"), frequency=frequency)
    np.testing.assert_allclose(layer(TWO, TWO, **given), [1.6094, 0.2231], atol=1e-4)


def test_a_tiny_q_is_not_clipped():
    value = RetrievalLoss()(TWO[:1], TWO, candidate_sampling_probability=[1e-7, 1e-9])
    np.testing.assert_allclose(value, np.log(101), rtol=1e-6)


@pytest.mark.parametrize(
    "ids",
    [
        [4, 9, 4],
        [[4], [9], [4]],
        ["4", "9", "4"],
        [2**53 + 1, 2**53, 2**53 + 1],
        np.uint8([4, 9, 4]),
        [4.0, 9.0, 4.0],
    ],
)
@pytest.mark.parametrize("merge", [False, True])
def test_hits_are_found_for_every_kind_of_id(ids, merge):
    layer = RetrievalLoss(remove_accidental_hits=True, merge_duplicates=merge)
    np.testing.assert_allclose(layer(THREE, THREE, candidate_ids=ids), 2.4849, atol=1e-4)


@pytest.mark.parametrize("name", ["candidate_ids", "query_ids"])
@pytest.mark.parametrize("ids", [[1.5, 2.0], [2.0**24, 1.0], [np.nan, 1.0]])
def test_floats_that_are_no_exact_ids_are_refused(name, ids):
    with pytest.raises(ValueError, match=f"`{name}` must hold integers or strings"):
        RetrievalLoss()(TWO, TWO, **{name: ids})


def test_string_ids_everywhere():
    batch = problem(("q", "hits", "groups", "negatives", "exclude", "padding"))
    for name in ("ids", "query_ids", "negative_ids", "exclude"):
        batch.options[name] = batch.options[name].astype(str)
    assert_matches_reference(batch, "bilateral")


@pytest.mark.parametrize("count", [0, -1])
def test_a_non_positive_number_of_hard_negatives_keeps_all(count):
    value = RetrievalLoss(num_hard_negatives=count)(THREE, THREE)
    np.testing.assert_allclose(value, 3 * np.log(3), rtol=1e-6)


@pytest.mark.parametrize("q", [[80, 20], [0.0, 0.5], [-0.1, 0.5], [np.nan, 0.5], [0.5, np.inf]])
def test_what_is_no_probability_is_refused(q):
    with pytest.raises(ValueError, match=r"divide them by their total.*ItemFrequency"):
        RetrievalLoss()(TWO, TWO, candidate_sampling_probability=q)


def test_what_is_no_probability_is_refused_when_compiled():
    def loss(q):
        return RetrievalLoss()(TWO, TWO, candidate_sampling_probability=q)

    graph, xla = tf.function(loss), tf.function(loss, jit_compile=True)
    for q in map(tf.constant, ([80.0, 20], [0.0, 0.5], [-0.1, 0.5], [np.nan, 0.5], [0.5, np.inf])):
        with pytest.raises(tf.errors.InvalidArgumentError, match="must hold probabilities"):
            graph(q)
        assert np.isnan(xla(q))
    np.testing.assert_allclose(xla(tf.constant([0.8, 0.2])), 1.833, atol=1e-3)


BAD_CALLS = [
    ({}, {"candidate_embeddings": TWO[:, None]}, r"shape \(2, 3\), got \(2, 1, 3\)"),
    ({}, {"query_embeddings": TWO[0]}, "`query_embeddings` must have shape"),
    ({}, {"query_embeddings": TWO.astype(int)}, "`query_embeddings` must be floating"),
    ({}, {"query_embeddings": THREE}, "got 2 candidates for 3 queries"),
    ({}, {"candidate_embeddings": TWO[:, :2]}, "`candidate_embeddings` has width 2"),
    ({}, {"sample_weight": [1.0] * 3}, "`sample_weight` has 3 entries"),
    ({}, {"candidate_sampling_probability": [0.5]}, "probability` has 1 entries"),
    ({}, {"candidate_sampling_probability": np.full((2, 2), 0.5)}, r"\[N\] or \[N, 1\]"),
    ({}, {"candidate_ids": [1, 2, 3]}, "`candidate_ids` has 3 entries"),
    ({}, {"candidate_ids": [True, False]}, "`candidate_ids` must hold integers or strings"),
    ({}, {"query_ids": [True, False]}, "`query_ids` must hold integers or strings"),
    ({}, {"candidate_mask": [True] * 3}, "`candidate_mask` has 3 entries"),
    ({}, {"exclude_ids": [[1], [2]]}, "`exclude_ids` needs `candidate_ids`"),
    ({}, {"exclude_ids": [1, 2], "candidate_ids": [1, 2]}, r"`exclude_ids` must have shape \[B, L"),
    ({}, {"exclude_ids": [[1]], "candidate_ids": [1, 2]}, "`exclude_ids` has 1 rows for 2"),
    ({}, {"exclude_ids": [["1"], ["2"]], "candidate_ids": [1, 2]}, "of the same kind"),
    ({}, {"query_embeddings": SEQUENCES, "candidate_embeddings": SEQUENCES}, "SampledSoftmax"),
    ({}, {"query_embeddings": SEQUENCES, "candidate_ids": np.ones((2, 4), int)}, "SampledSoftmax"),
    ({}, {"query_ids": [1]}, "`query_ids` has 1 entries"),
    ({}, {"score_mask": np.ones((2, 3), bool)}, r"`score_mask` has shape \[2, 3\]"),
    ({}, {"score_mask": np.ones((2, 2))}, "`score_mask` must be boolean"),
    ({}, {"negative_embeddings": TWO}, r"`negative_embeddings` must have shape \[B, K, D\]"),
    ({}, {"negative_embeddings": THREE[:, None]}, "`negative_embeddings` has 3 entries"),
    ({}, {"negative_ids": [[1], [2]]}, "`negative_embeddings`, which is None"),
    (
        {},
        {
            "negative_embeddings": TWO[:, None],
            "negative_ids": [["1"], ["2"]],
            "candidate_ids": [1, 2],
        },
        "of the same kind",
    ),
    ({"remove_accidental_hits": True}, {}, "needs `candidate_ids`"),
    ({"merge_duplicates": True}, {}, "needs `candidate_ids`"),
    ({"loss": losses.RefinedSoftmax()}, {}, "needs `candidate_ids`"),
    ({"frequency": FREQUENCY}, {}, "needs `candidate_ids`"),
    (
        {"frequency": FREQUENCY},
        {"candidate_ids": [1, 2], "candidate_sampling_probability": [0.5, 0.5]},
        "Use one of the two",
    ),
    (
        {"frequency": FREQUENCY},
        {"candidate_embeddings": THREE, "candidate_ids": [1, 2, 1]},
        "not drawn by popularity",
    ),
    ({"in_batch_negatives": False}, {}, "there must be extra candidates"),
]


@pytest.mark.parametrize(("settings", "changed", "message"), BAD_CALLS)
@pytest.mark.parametrize("traced", [False, True])
def test_bad_calls(settings, changed, message, traced):
    given = {"query_embeddings": TWO, "candidate_embeddings": TWO, **changed}
    arguments = {name: tf.constant(value) for name, value in given.items()}
    layer = RetrievalLoss(**settings)
    call = (
        tf.function(lambda a: layer(**a)).get_concrete_function if traced else lambda a: layer(**a)
    )
    with pytest.raises(ValueError, match=message):
        call(arguments)


def test_lengths_known_only_at_run_time_are_checked():
    layer = RetrievalLoss(remove_accidental_hits=True)
    vector, matrix = tf.TensorSpec([None]), tf.TensorSpec([None, None])

    @tf.function(input_signature=[matrix, matrix, vector, tf.TensorSpec([None], tf.int32)])
    def loss(queries, candidates, weights, ids):
        return layer(queries, candidates, sample_weight=weights, candidate_ids=ids)

    for arguments, message in [
        ((THREE, TWO, [1.0] * 3, [1, 2]), "a positive for each query"),
        ((TWO, TWO[:, :1], [1.0] * 2, [1, 2]), "has width"),
        ((TWO, TWO, [1.0] * 3, [1, 2]), "`sample_weight` has"),
        ((TWO, TWO, [1.0] * 2, [1, 2, 3]), "`candidate_ids` has"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            loss(*arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({"temperature": t}, "`temperature`")
            for t in (0, -1.0, np.nan, np.inf, "1", np.ones(2))
        ),
        ({"num_hard_negatives": 1.5}, "`num_hard_negatives`"),
        ({"merge_duplicates": "no"}, "`merge_duplicates`"),
        ({"loss": losses.LogQSoftmax}, "`loss` must be a Keras loss instance"),
        ({"loss": losses.LogQSoftmax(frequency=FREQUENCY)}, "the form for `model.compile`"),
        ({"frequency": {1: 0.5}}, "`frequency` must be"),
        ({"frequency": FREQUENCY, "in_batch_negatives": False}, "`in_batch_negatives` is False"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        RetrievalLoss(**settings)


def test_a_temperature_that_drifts_below_zero_is_refused():
    temperature = tf.Variable(1.0, trainable=False)
    layer = RetrievalLoss(temperature=temperature)
    temperature.assign(-0.1)
    with pytest.raises(ValueError, match="`temperature` must be positive"):
        layer(TWO, TWO)


def test_a_loss_whose_override_would_be_skipped_is_refused():
    class Scaled(losses.LogQSoftmax):
        def call(self, y_true, y_pred):
            return 10 * super().call(y_true, y_pred)

    with pytest.raises(ValueError, match="overrides `call`"):
        RetrievalLoss(Scaled())
