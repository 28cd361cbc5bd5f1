import collections

import numpy as np
import pytest

from tests import frameworks
from tests.frameworks import compiled, constant, on_tensorflow, tf, to_list
from tests.frequency.state import refused
from tfrs_logq._frequency import counting
from tfrs_logq.frequency import ItemFrequency

Dataset = tf and tf.data.Dataset
KINDS = {
    "int32": np.array([5, -3, 0, 7], np.int32),
    "uint8": np.array([255, 3, 0, 7], np.uint8),
    "above 2^53": np.array([2**53 + 1, 2**53, 2**63 - 1, 2**53 + 2]),
    "above 2^63": np.array([2**64 - 1, 2**63, 1, 2**63 + 1], np.uint64),
    "strings": np.array(["é", "", "映画 🎬", "e"]),
    "bytes": np.array([b"a\0", b"a", b"\xff", b"\0a"], object),
}
DRAWS = [0, 1, 0, 2, 0, 1]
# The last id of each kind is never drawn.
EXPECTED = np.array([3, 2, 1, 0.5]) / 6
FORMS = {
    "array": lambda ids: ids,
    "matrix": lambda ids: ids.reshape(3, 2),
    "list": lambda ids: ids.tolist(),
    "tensor": constant,
}
DATASETS = {
    "unbatched": lambda ids: Dataset.from_tensor_slices(ids),
    "batched": lambda ids: Dataset.from_tensor_slices(ids).batch(4),
    "columns": lambda ids: Dataset.from_tensor_slices(ids[:, None]).batch(4),
    "ragged": lambda ids: Dataset.from_tensor_slices(
        tf.RaggedTensor.from_row_lengths(ids, [4, 0, 2])
    ),
    "any rank": lambda ids: Dataset.from_generator(lambda: ids, tf.constant(ids).dtype),
}


def look_up(layer, ids):
    return frameworks.result(lambda: layer(ids))


def adapted(data):
    layer = ItemFrequency()
    layer.adapt(data)
    return layer


@pytest.mark.parametrize(
    "kind", [*list(KINDS)[:4], on_tensorflow("strings"), on_tensorflow("bytes")]
)
def test_kinds_of_id(kind, request):
    if kind.startswith("above"):
        request.getfixturevalue("wide")
    ids = KINDS[kind]
    np.testing.assert_allclose(look_up(adapted(ids[DRAWS]), ids), EXPECTED, 1e-6)
    np.testing.assert_allclose(
        look_up(ItemFrequency.from_counts(ids[:3], [3, 2, 1]), ids), EXPECTED, 1e-6
    )


@pytest.mark.filterwarnings("ignore:.*output_types")
@pytest.mark.parametrize("kind", ["above 2^53", on_tensorflow("strings")])
@pytest.mark.parametrize("form", [*FORMS, *map(on_tensorflow, DATASETS)])
@pytest.mark.usefixtures("wide")
def test_forms_of_data(kind, form):
    ids = KINDS[kind]
    np.testing.assert_allclose(adapted((FORMS | DATASETS)[form](ids[DRAWS]))(ids), EXPECTED, 1e-6)


@pytest.mark.backends("tensorflow")
def test_counts_add_up_over_chunks(monkeypatch):
    monkeypatch.setattr(counting, "_CHUNK", 16)
    ids = np.random.default_rng(0).zipf(1.3, 500)
    counts = collections.Counter(ids.tolist())
    layer = adapted(Dataset.from_tensor_slices(ids).batch(7))
    np.testing.assert_allclose(layer(list(counts)), np.array(list(counts.values())) / 500, 1e-6)


@pytest.mark.parametrize("ids", [5, [], [[5], [6]], [[5, 6], [6, 6]], (5, 6)])
def test_output_has_the_shape_of_the_ids(ids):
    q = look_up(ItemFrequency.from_counts([5, 6], [1, 3]), ids)
    np.testing.assert_array_equal(q, np.where(np.equal(ids, 5), 0.25, 0.75))
    assert tuple(q.shape) == np.shape(ids)


@pytest.mark.backends("tensorflow")
def test_no_ids_suit_a_table_of_strings():
    assert ItemFrequency.from_counts(["a"], [1])([]).shape == [0]


def test_repeated_ids_add_up_and_a_zero_count_is_unseen():
    layer = ItemFrequency.from_counts([1, 2, 1, 3], [1.0, 1.0, 2.0, 0.0])
    assert look_up(layer, [1, 2, 3]).tolist() == [0.75, 0.25, 0.125]


@pytest.mark.usefixtures("wide")
def test_counts_have_64_bits():
    counts = [2**40 + 1, 2**40, 1]
    layer = ItemFrequency.from_counts([1, 2, 3], counts, dtype="float64")
    np.testing.assert_allclose(look_up(layer, [1, 2, 3]), [c / sum(counts) for c in counts], 1e-15)


@pytest.mark.usefixtures("wide")
@pytest.mark.parametrize("mode", [on_tensorflow("graph"), "xla"])
def test_traced_function_follows_a_new_table(mode):
    layer = adapted([2**60 + 1, 2**60 + 1, 2**60 + 1, -4])
    traces = []
    call = compiled(lambda ids: traces.append(1) or layer(ids), mode, autograph=True)
    ids = constant([-9, -4, 7, 2**60, 2**60 + 1, 2**61])
    np.testing.assert_allclose(call(ids), np.array([0.5, 1, 0.5, 0.5, 3, 0.5]) / 4)
    layer.adapt([-9, 7, 7, 2**60, 2**61, 2**61, 2**61, 3])
    np.testing.assert_allclose(call(ids), np.array([1, 0.5, 2, 1, 0.5, 3]) / 8)
    assert len(traces) == 1 or frameworks.NAME != "tensorflow"


def test_xla_finds_every_id_of_a_larger_table():
    counts = np.arange(1, 1001)
    layer = ItemFrequency.from_counts(2 * counts, counts)
    ids = np.arange(2003)
    expected = np.where((ids % 2 == 0) & (ids > 0) & (ids <= 2000), ids / 2, 0.5) / counts.sum()
    np.testing.assert_allclose(compiled(layer, "xla", layer, autograph=True)(ids), expected, 1e-6)


@pytest.mark.parametrize("mode", ["eager", on_tensorflow("graph")])
def test_use_before_adapt(mode):
    layer, ids = ItemFrequency(), constant([1, 2])
    call = compiled(lambda ids: layer(ids), mode, autograph=True)
    with refused("ItemFrequency is empty. Call `adapt`", layer):
        call(ids)
    layer.adapt([1, 1, 1, 2])
    assert to_list(call(ids)) == [0.75, 0.25]


@pytest.mark.backends("tensorflow", "jax")
def test_use_before_adapt_under_xla_gives_nan():
    layer = ItemFrequency()
    assert np.isnan(
        compiled(lambda ids: layer(ids), "xla", layer, autograph=True)(constant([1, 2]))
    ).all()


def test_fractions_are_no_ids():
    with refused("`ids` must hold integers or strings, got float32"):
        adapted([1])([1.5])


@pytest.mark.backends("tensorflow")
def test_bad_ids_for_a_table_of_strings():
    layer = adapted(["1"])
    with refused("`ids` holds integers, but this layer holds string ids"):
        layer([1])
    with refused("`ids` must hold integers or strings, got float32"):
        layer([1.5])
    with refused("`ids` holds strings, which `jit_compile=True` cannot"):
        tf.function(lambda ids: layer(ids), jit_compile=True)(tf.constant(["1"]))


ONE_KIND = "`data` must hold " + ("only integers or only strings" if tf else "integers, got")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: [], "`data` must hold at least one draw"),
        on_tensorflow(lambda: Dataset.range(0), "`data` must hold at least one draw"),
        (lambda: [1.5], "`data` must hold integers or strings, got float32"),
        on_tensorflow(
            lambda: Dataset.from_tensors([1.5]), "`data` must hold integers or strings, got float32"
        ),
        on_tensorflow(
            lambda: Dataset.from_tensors(1.5), "`data` must hold integers or strings, got float32"
        ),
        (lambda: [1, "a"], ONE_KIND),
        (lambda: None, ONE_KIND),
        on_tensorflow(lambda: Dataset.from_tensors({"id": 1}), "Select the id first"),
        on_tensorflow(lambda: Dataset.range(2).repeat(), "`data` repeats for ever"),
    ],
)
def test_bad_data_leaves_the_table(data, message):
    layer = adapted([1, 2])
    with refused(message, layer):
        layer.adapt(data())


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1], "has 1 entries, but `ids` has 2"),
        ([1, -1], "at least 0, got -1"),
        ([0.8, 0.2], "whole numbers of at least 0, got 0.8"),
        ([1, np.nan], "got nan"),
        ([1, np.inf], "got inf"),
        (["1", "2"], "must hold whole numbers"),
        ([0, 0], "at least one draw"),
        ([2**62, 2**62], "less than 2\\*\\*63"),
    ],
)
def test_bad_counts(counts, message):
    with pytest.raises(ValueError, match=f"`counts`.*{message}"):
        ItemFrequency.from_counts([1, 2], counts)
