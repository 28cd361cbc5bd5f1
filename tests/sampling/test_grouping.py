"""`group_by_query` serves every back end, but takes a `tf.data.Dataset`."""

import collections

import numpy as np
import pytest

from tests.frameworks import keras, on_host, to_numpy
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.sampling import group_by_query

tf = pytest.importorskip("tensorflow")
Dataset = tf.data.Dataset
USERS = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 12))
UNEVEN = np.random.default_rng(0).zipf(1.5, 103) % 20


def grouped(users, *arguments, **options):
    rows = Dataset.from_tensor_slices({"user": users, "row": np.arange(len(users))})
    return rows.apply(group_by_query("user", *arguments, **options))


def epoch(batches):
    return [batch["row"].tolist() for batch in batches.as_numpy_iterator()]


@pytest.mark.parametrize("buffer_size", [1, 30, 1000])
def test_every_row_comes_once_in_full_batches(buffer_size):
    batches = grouped(UNEVEN, 8, 3, buffer_size=buffer_size)
    assert len(batches) == 13
    rows = epoch(batches)
    assert list(map(len, rows)) == [8] * 12 + [7]
    assert sorted(np.concatenate(rows)) == list(range(103))
    for batch in batches.as_numpy_iterator():
        np.testing.assert_array_equal(batch["user"], UNEVEN[batch["row"]])


@pytest.mark.parametrize("users", [USERS + 2**60, USERS.astype(str), USERS[:, None]])
def test_batches_are_made_of_whole_groups(users):
    rows = epoch(grouped(users, 12, 4, seed=0))
    groups = USERS[rows].reshape(-1, 4)
    assert (groups == groups[:, :1]).all()
    # A query's three groups are scattered, not kept side by side.
    assert np.mean(groups[1:, 0] == groups[:-1, 0]) < 0.3


def test_each_epoch_deals_new_groups_and_a_seed_fixes_them():
    def groups(rows):
        return set(map(frozenset, rows))

    batches = grouped(USERS, 4, 4, seed=0)
    first, second = epoch(batches), epoch(batches)
    assert len(groups(first) & groups(second)) < 5
    again = grouped(USERS, 4, 4, seed=0)
    assert [epoch(again), epoch(again)] == [first, second]
    assert epoch(grouped(USERS, 4, 4, seed=1)) != first
    repeated = epoch(batches.repeat(2))
    assert len(groups(repeated[:30]) & groups(repeated[30:])) < 5


@pytest.mark.backends("tensorflow")
def test_fit_reshuffles_each_epoch():
    seen = []

    class Recorder(tf.keras.Model):
        def train_step(self, batch):
            tf.numpy_function(lambda rows: seen.append(rows.tolist()), [batch["row"]], [])
            return {}

    model = Recorder()
    model.compile()
    model.fit(grouped(USERS, 120, seed=0), epochs=3, verbose=0)
    assert len(set(map(tuple, seen))) == 3
    assert all(sorted(rows) == list(range(120)) for rows in seen)


@pytest.mark.backends("jax", "torch")
def test_fit_and_adapt_take_the_batches_on_other_back_ends():
    seen, batches = [], grouped(USERS, 120, seed=0)

    class Recorder(keras.Model):
        def __init__(self):
            super().__init__()
            self.unused = self.add_weight(shape=())

        def call(self, batch, training=False):
            if training:
                on_host(lambda rows: seen.append(rows.tolist()), batch["row"])
            self.add_loss(0 * self.unused)
            return batch["row"]

    model = Recorder()
    model.compile("sgd")
    model.fit(batches, epochs=3, verbose=0)
    assert len(set(map(tuple, seen))) == 3
    assert all(sorted(rows) == list(range(120)) for rows in seen)
    table = ItemFrequency()
    table.adapt(batches.map(lambda batch: batch["user"]))
    np.testing.assert_allclose(to_numpy(table([0, 9])), 0.1, 1e-6)


Row = collections.namedtuple("Row", ["item", "user"])


@pytest.mark.parametrize(
    ("structure", "query_id"),
    [
        (lambda users: (-users, users), 1),
        (lambda users: ({"user": users}, users), lambda features, _: features["user"]),
        (lambda users: Row(-users, users), lambda row: row.user),
        (lambda users: users, lambda user: user),
        (lambda users: {"a": users, "b": tf.ragged.range(users)}, "a"),
    ],
)
def test_structures_of_rows(structure, query_id):
    rows = Dataset.from_tensor_slices(structure(np.array([1, 2, 1, 2])))
    batches = list(rows.apply(group_by_query(query_id, 2, 2)))
    batches.sort(key=lambda batch: abs(int(tf.nest.flatten(batch)[0][0])))
    for user, batch in zip([1, 2], batches, strict=True):
        expected = structure(np.array([user, user]))
        tf.nest.assert_same_structure(batch, expected)
        for got, want in zip(tf.nest.flatten(batch), tf.nest.flatten(expected), strict=True):
            assert tf.reduce_all(got == want)


def uneven_features(row):
    values = tf.range(row % 4) + row
    return {
        "row": row,
        "user": row % 3,
        "words": tf.strings.as_string(values),
        "nested": tf.ragged.range(values % 3, row_splits_dtype=tf.int32),
        "sparse": tf.sparse.from_dense(values),
        "fixed_sparse": tf.SparseTensor([[0, row % 5]], [row], [1, 5]),
        "unknown_rank": tf.numpy_function(lambda row: np.full((2, 1), row), [row], tf.int64),
    }


def as_lists(feature):
    if isinstance(feature, tf.SparseTensor):
        feature = tf.sparse.to_dense(feature)
    return feature.numpy().tolist() if isinstance(feature, tf.Tensor) else feature.to_list()


@pytest.mark.parametrize(
    ("query_id", "names"),
    [
        ("user", ["words", "nested"]),
        ("user", ["words", "nested", "sparse", "fixed_sparse", "unknown_rank"]),
        (lambda row: row["user"], ["words", "sparse"]),
    ],
)
def test_uneven_features_come_as_from_batch(query_id, names):
    def rows_at(positions):
        rows = Dataset.from_tensor_slices(positions).map(uneven_features)
        rows = rows.map(lambda row: {name: row[name] for name in ["row", "user", *names]})
        words = rows.map(lambda row: row["words"]).ragged_batch(2).unbatch()
        return Dataset.zip(
            {**{n: rows.map(lambda row, n=n: row[n]) for n in rows.element_spec}, "words": words}
        )

    rows = rows_at(np.arange(18))
    batches = rows.apply(group_by_query(query_id, 2, 2, buffer_size=12))
    assert batches.element_spec == rows.batch(2).element_spec
    batches = list(batches)
    order = np.concatenate([batch["row"] for batch in batches])
    assert sorted(order) == list(range(18))
    for batch, expected in zip(batches, rows_at(order).batch(2), strict=True):
        assert batch["user"][0] == batch["user"][1]
        assert tf.nest.map_structure(as_lists, batch) == tf.nest.map_structure(as_lists, expected)


def test_dense_feature_of_unknown_length():
    def rows(length):
        return Dataset.range(6).map(lambda row: (row % 2, tf.fill([length(row)], row)))

    (batch,) = rows(lambda row: row // 9 + 2).apply(group_by_query(0, 6))
    assert sorted(batch[1].numpy().tolist()) == [[row, row] for row in range(6)]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"varies.*ragged_batch\(1024\)"):
        list(rows(lambda row: row).apply(group_by_query(0, 6)))
    (batch,) = rows(lambda row: row).ragged_batch(1024).unbatch().apply(group_by_query(0, 6))
    assert sorted(batch[1].to_list()) == [[row] * row for row in range(6)]


def test_a_seed_keeps_its_order_whatever_the_chunks():
    # A prime buffer is read row by row, and one of 144 rows in chunks of 12.
    first, second = (epoch(grouped(UNEVEN, 1, buffer_size=size, seed=0)) for size in (107, 144))
    assert first == second


def test_endless_rows_come_once_and_are_shuffled_over_the_buffer():
    rows = Dataset.counter().apply(group_by_query(lambda row: row % 7, 6, buffer_size=96, seed=0))
    buffers = np.reshape(list(rows.take(48)), (3, 96))
    np.testing.assert_array_equal(np.sort(buffers).ravel(), np.arange(288))
    assert np.ptp(buffers[:, :24], axis=1).min() > 48


def test_unknown_and_zero_length():
    transform = group_by_query(lambda row: row % 2, 4)
    rows = Dataset.range(9).filter(lambda row: row > 2).apply(transform)
    assert sorted(np.concatenate(list(rows))) == [3, 4, 5, 6, 7, 8]
    assert list(Dataset.range(0).apply(transform)) == []


@pytest.mark.parametrize("name", ["batch_size", "group_size", "buffer_size"])
def test_sizes_must_be_positive(name):
    with pytest.raises(ValueError, match=f"`{name}` must be an integer of at least 1, got 0"):
        group_by_query("user", **{"batch_size": 4, name: 0})


def test_bad_rows():
    rows = Dataset.from_tensor_slices({"user": [1, 2], "rating": [0.5, 1.0]})
    with pytest.raises(ValueError, match=r"one of \['user', 'rating'\], got 'usr'"):
        rows.apply(group_by_query("usr", 2))
    with pytest.raises(ValueError, match="`query_id` must hold integers or strings"):
        rows.apply(group_by_query("rating", 2))
    with pytest.raises(ValueError, match="must be dense, ragged or sparse tensors"):
        rows.map(lambda row: {**row, "none": None}).apply(group_by_query("user", 2))
    with pytest.raises(ValueError, match="not batched"):
        rows.batch(2).apply(group_by_query(lambda row: row["user"], 2))
    with pytest.raises(ValueError, match="not batched"):
        rows.batch(2).apply(group_by_query("user", 2))
