import numpy as np
import pytest
from scipy import special, stats

from tests import frameworks
from tests.frameworks import (
    QUICKEST,
    compiled,
    constant,
    gather,
    narrow,
    on_tensorflow,
    result,
    tf,
    thinned,
    to_list,
    to_numpy,
)
from tests.frequency.state import refused, restore, snapshot, unchanged
from tfrs_logq.frequency import ItemFrequency, StreamingFrequency
from tfrs_logq.layers import RetrievalLoss
from tfrs_logq.losses import RefinedSoftmax
from tfrs_logq.sampling import MixedNegatives

COUNTS = np.array([6, 3, 1, 0])
P = COUNTS / 10
KINDS = {
    "int32": np.array([5, -3, 0, 7], np.int32),
    "int64": np.array([2**60 + 1, 2**60, 3, 2**60 + 2]),
    "strings": np.array(["映画 with a long name".encode(), b"", b"a\0", b"a"], object),
}


@pytest.fixture
def catalogue(request):
    if request.param == "int64":
        request.getfixturevalue("wide")
    return KINDS[request.param]


def once(sampler, batch):
    """A call that is quick on JAX too."""
    return compiled(lambda: sampler(batch), QUICKEST, sampler)()


def table(ids=range(4)):
    return ItemFrequency.from_counts(ids, COUNTS)


def items(ids, catalogue):
    return np.array([list(catalogue).index(i) for i in to_numpy(ids)])


@pytest.mark.parametrize(
    ("catalogue", "mode"),
    [
        ("int32", QUICKEST),
        ("int64", "xla"),
        on_tensorflow("strings", "eager"),
        on_tensorflow("strings", "graph"),
    ],
    indirect=["catalogue"],
)
def test_mixture(catalogue, mode):
    sampler = MixedNegatives(table(catalogue), 2000, seed=0)
    sampler = compiled(sampler, mode, sampler)
    batch = constant(catalogue[[0, 2, 0]])
    ids, q = sampler(batch)
    drawn = items(ids, catalogue)
    assert (ids.dtype, len(drawn), drawn[:3].tolist()) == (batch.dtype, 2003, [0, 2, 0])
    np.testing.assert_allclose(q, (2 * P[drawn] + 2000 / 4) / (2 + 2000), 1e-6)
    assert stats.chisquare(np.bincount(drawn[3:], minlength=4)).pvalue > 0.001
    assert np.mean(items(sampler(batch)[0], catalogue) == drawn) < 0.3


def test_an_item_outside_the_catalogue_has_no_uniform_share():
    sampler = MixedNegatives(table(), 2, catalogue=[1, 9, 9], seed=0)
    ids, q = once(sampler, [[0], [1], [1]])
    expected = {0: 2 * 0.6 / 4, 1: (2 * 0.3 + 1) / 4, 9: (2 * 0.05 + 1) / 4}
    assert set(to_numpy(ids[3:])) <= {1, 9}
    np.testing.assert_allclose(q, [expected[i] for i in to_numpy(ids)], 1e-6)


@pytest.mark.parametrize(("batch", "own_q"), [([], []), ([0], [0.25]), ([99], [0.05])])
def test_a_batch_with_no_in_batch_negatives(batch, own_q):
    _, q = once(MixedNegatives(table(), 2), batch)
    np.testing.assert_allclose(q, [*own_q, 0.25, 0.25], 1e-6)


def test_streaming_frequency_counts_the_batch_but_not_the_draws():
    streaming = StreamingFrequency(64)
    sampler = MixedNegatives(
        streaming, 20, catalogue=tf.data.Dataset.range(3) if tf else range(3), seed=0
    )
    ids, q = compiled(lambda: sampler([0, 0, 0, 1], training=True), QUICKEST, sampler)()
    p = np.array([3, 1, 0.5]) / 4
    np.testing.assert_allclose(q, (3 * p[to_numpy(ids)] + 20 / 3) / 23, 1e-6)
    np.testing.assert_allclose(result(lambda: streaming([0, 1, 2], training=False)), p)
    with unchanged(streaming):
        compiled(lambda: sampler([2, 2], training=False), QUICKEST, sampler)()
    with refused("needs `training=True` or `training=False`", sampler, streaming):
        sampler([2, 2])


@pytest.mark.parametrize(
    "catalogue", [*thinned(["int32", "int64"], 2), on_tensorflow("strings")], indirect=True
)
def test_uniform_and_all(catalogue):
    ids, q = once(MixedNegatives(table(catalogue), 400, seed=0, mode="uniform"), catalogue[:2])
    drawn = items(ids, catalogue)
    assert drawn[:2].tolist() == [0, 1] and to_list(q) == [0.25] * 402
    assert stats.chisquare(np.bincount(drawn[2:], minlength=4)).pvalue > 0.001
    ids, q = once(MixedNegatives(table(catalogue), mode="all"), catalogue[:2])
    drawn = items(ids, catalogue).tolist()
    assert drawn[:2] + sorted(drawn[2:]) == [0, 1, 0, 1, 2, 3] and to_list(q) == [0.25] * 6


@pytest.mark.parametrize("mode", [on_tensorflow("graph"), "static_xla"])
def test_all_items_give_the_full_softmax(mode):
    random, batch = np.random.default_rng(0), np.array([2, 0, 2])
    queries, embeddings = random.normal(size=(3, 3)), random.normal(size=(4, 3))
    sampler = MixedNegatives(table(), mode="all")
    layer = RetrievalLoss(RefinedSoftmax(), in_batch_negatives=False)

    def step(batch, queries, embeddings):
        ids, q = sampler(batch)
        return layer(queries, gather(embeddings, ids), None, q, ids)

    log_p = special.log_softmax(queries @ embeddings.T, 1)
    error = np.exp(log_p) - np.eye(4)[batch]
    expected = -log_p[range(3), batch].sum(), error @ embeddings, error.T @ queries
    given = {
        "queries": constant(np.float32(queries)),
        "embeddings": constant(np.float32(embeddings)),
    }
    value, gradients = frameworks.value_and_gradients(
        step, {"batch": constant(batch), **given}, given, mode=mode
    )
    results = value, gradients["queries"], gradients["embeddings"]
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_seed_fixes_the_draws_and_a_checkpoint_resumes_them(tmp_path):
    def draws(sampler):
        return [to_list(sampler([0])[0]) for _ in range(2)]

    def make(seed=None):
        # Eager JAX would compile every operation of the mixture's q, which plays no part here.
        return MixedNegatives(
            table(), 20, seed, mode="uniform" if frameworks.NAME == "jax" else "mixed"
        )

    first, same, other = (make(seed) for seed in (0, 0, 1))
    assert draws(first) == draws(same) != draws(other)
    assert draws(make()) != draws(make())
    restore(first, other, tmp_path)
    assert draws(first) == draws(other)


@pytest.mark.parametrize(
    ("mode", "how"), [on_tensorflow("uniform", "graph"), ("uniform", "xla"), ("all", "xla")]
)
def test_traced_sampler_follows_a_new_catalogue(mode, how):
    frequency = table()
    sampler = MixedNegatives(frequency, None if mode == "all" else 30, 0, mode=mode)
    sample = compiled(sampler, how, sampler)
    sample(constant([0]))
    frequency.adapt([8, 9])
    ids, q = sample(constant([8]))
    assert set(to_numpy(ids[1:])) == {8, 9} and set(to_numpy(q)) == {0.5}


@pytest.mark.parametrize("mode", ["eager", on_tensorflow("graph")])
@pytest.mark.parametrize(
    ("catalogue", "batch", "message"),
    [
        (None, [1], "ItemFrequency is empty"),
        on_tensorflow(None, ["a"], "ItemFrequency is empty"),
        on_tensorflow(
            [1], ["a"], "`batch_item_ids` holds strings, but this layer holds integer ids"
        ),
        on_tensorflow(
            ["a"], [1], "`batch_item_ids` holds integers, but this layer holds string ids"
        ),
        ([1], [1.5], "`batch_item_ids` must hold integers or strings"),
        ([1], [[1, 1], [1, 1]], r"`batch_item_ids` must have shape \[N\]"),
        ([2**40], [1], "int32, which cannot hold all stored ids" if tf else "cuts them to 32 bits"),
    ],
)
def test_bad_call_leaves_the_state(mode, catalogue, batch, message):
    frequency = ItemFrequency()
    if catalogue:
        frequency.adapt(catalogue)
    sampler = MixedNegatives(frequency, 2)
    with refused(message, sampler):
        compiled(sampler, mode)(narrow(batch))


def test_a_failure_in_the_frequency_leaves_the_sampler():
    sampler = MixedNegatives(StreamingFrequency(8), 2, catalogue=[1, 2])
    with refused("StreamingFrequency is empty", sampler):
        compiled(lambda: sampler(constant([1]), training=False), "graph" if tf else "eager")()


@pytest.mark.backends("tensorflow", "jax")
def test_a_fraction_under_xla_gives_nan_and_leaves_the_state():
    streaming = StreamingFrequency(8)
    sampler = MixedNegatives(streaming, 2, catalogue=[1, 2])
    sample = compiled(lambda ids: sampler(ids, training=True), "xla", sampler)
    with unchanged(sampler, streaming):
        assert np.isnan(sample(constant([1.5]))[1]).all()
    sample(constant([1.0]))
    assert snapshot(sampler)["calls"] == snapshot(streaming)["draws"] == 1


@pytest.mark.backends("tensorflow")
def test_narrow_ids_under_xla_give_nan_and_leave_the_state():
    streaming = StreamingFrequency(8)
    sampler = MixedNegatives(streaming, 2, catalogue=[2**40])
    sample = tf.function(lambda ids: sampler(ids, training=True), jit_compile=True, autograph=False)
    with unchanged(sampler, streaming):
        assert np.isnan(sample(tf.constant([1], tf.int32))[1]).all()
    sample(tf.constant([1], tf.int64))
    assert snapshot(sampler)["calls"] == snapshot(streaming)["draws"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_uniform": 0}, "`num_uniform` must be an integer of at least 1, got 0"),
        ({"num_uniform": None}, "`num_uniform` must be an integer of at least 1, got None"),
        ({"num_uniform": 10**10}, "`num_uniform` must be at most 2,147,483,647, got 10000000000"),
        ({"mode": "all"}, '`num_uniform` must be None in the mode "all", got 2'),
        ({"mode": "popular"}, "`mode` must be one of .*, got 'popular'"),
        ({"seed": -1}, "`seed` must be an integer of at least 0, got -1"),
        ({"catalogue": []}, "`catalogue` must hold at least one id"),
        ({"catalogue": [0.5]}, "`catalogue` must hold integers or strings"),
        ({"frequency": [0.5]}, "`frequency` must be an ItemFrequency or a StreamingFrequency"),
    ],
)
def test_bad_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        MixedNegatives(**{"frequency": table(), "num_uniform": 2, **arguments})


def test_streaming_frequency_needs_a_catalogue():
    with pytest.raises(ValueError, match="`catalogue` is None"):
        MixedNegatives(StreamingFrequency(8), 2)
