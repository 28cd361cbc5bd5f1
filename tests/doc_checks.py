"""What a page's code must have computed, where an assertion on the page would not help its reader.

`check_<page>` gets one argument for each Python block: the page's variables after that block.
"""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests import frameworks, reference
from tests.evaluation import reference as ranking
from tests.frameworks import to_numpy

if frameworks.NAME == "tensorflow":
    import tensorflow as tf


def table(embedding):
    return embedding.get_weights()[0].astype(np.float64)


def shares(ids, size=10):
    return np.bincount(np.ravel(ids), minlength=size) / np.size(ids)


def total(loss, queries, items, ids, q=None, **options):
    """The reference's loss for the candidates `ids`, with `items` and `q` indexed by id."""
    ids = np.asarray(ids)
    q = None if q is None else q[ids]
    return reference.row_losses(loss, queries, items[ids], q=q, ids=ids, **options).sum()


def sequence_total(states, targets, items, q, seen=None, drawn=()):
    """The same for `SampledSoftmax`, on sequences that are padded with 0."""
    targets = np.asarray(targets)
    real = targets != 0
    exclude = None if seen is None else [seen[row] for row in np.nonzero(real)[0]]
    ids = [*targets[real], *drawn]
    return total("logq", np.asarray(states)[real], items, ids, q, remove_hits=True, exclude=exclude)


def measured(queries, items, relevant, exclude, k):
    """Recall and NDCG by a full sort, for logs too large for `ranking.metrics`."""
    scores = np.asarray(queries, np.float64) @ items.T
    scores[tuple(exclude.T)] = -np.inf
    is_relevant = np.zeros(scores.shape, bool)
    is_relevant[tuple(relevant.T)] = True
    counted, gains = is_relevant.any(axis=1), 1 / np.log2(np.arange(k) + 2)
    hits = np.take_along_axis(is_relevant, np.argsort(-scores)[:, :k], 1)[counted]
    sizes = is_relevant.sum(axis=1)[counted]
    ideal = np.cumsum(gains)[np.minimum(sizes, k) - 1]
    return {"recall": np.mean(hits.sum(axis=1) / sizes), "ndcg": np.mean(hits @ gains / ideal)}


def check_readme(task, layer):
    pairs, model = task.log.pairs, task.model
    users, items, q = table(model.users), table(model.items), shares(pairs[:, 1])
    rows = pairs[::2000]
    expected = total("logq", users[rows[:, 0]], items, rows[:, 1], q)
    assert_allclose(model.compute_loss(tf.constant(rows)), expected, 1e-5)

    scores = items @ users[0]
    scores[pairs[pairs[:, 0] == 0, 1]] = -np.inf
    assert_allclose(scores[task.best[0]], -np.sort(-scores)[:5], 1e-5)
    # Untrained or uncorrected, the model would recommend obscure films.
    assert np.median(q[task.best]) > np.quantile(q, 0.95)

    watched = layer.watched.numpy()
    expected = sequence_total(
        layer.states, watched[:, 1:], table(layer.items), np.r_[0, q], watched
    )
    got = layer.softmax(layer.states, watched[:, 1:], exclude_ids=watched)
    assert_allclose(got, expected, 1e-5)


def check_cross_replica(page):
    items, users = np.sin(np.arange(9 * 16).reshape(9, 16)), np.cos(np.arange(64).reshape(4, 16))
    positives = [3, 1, 5, 3]

    def step():
        first = 2 * tf.distribute.get_replica_context().replica_id_in_sync_group
        rows = first + tf.range(2)
        ids, q = page.sampler(tf.gather(positives, rows))
        candidates, ids, q = page.queue(tf.gather(np.float32(items), ids), ids, q, training=True)
        return page.task(tf.gather(np.float32(users), rows), candidates, None, q, ids), ids

    run = tf.function(lambda: page.strategy.run(step))
    run()
    values, ids = zip(*page.strategy.experimental_local_results(run()), strict=True)
    ids = np.concatenate([positives, ids[0][2:], ids[1][2:]])
    # Four rows and eight draws in all, and as many again from the queue.
    assert len(ids) == 24
    q = (3 * shares([1, 3, 3, 3, 3, 5, 5, 8]) + 8 / 4) / 11
    assert_allclose(np.sum(values), total("refined", users, items, ids, q), 1e-5)


def check_evaluation(*blocks):
    page = blocks[-1]
    towers = table(page.user_tower), table(page.item_tower)
    kept = ranking.metrics(*towers, page.held_out, page.train, 20)
    assert_allclose(max(page.history.history["val_ndcg@20"]), kept["ndcg@20"])


def check_grouping(page):
    rows = np.concatenate([np.stack([b["user"], b["item"]], 1) for b in page.batches])
    assert sorted(rows.tolist()) == sorted(np.stack([page.user_ids, page.item_ids], 1).tolist())
    # Each of the three users has a group of two.
    assert set(rows[1:, 0][np.diff(rows[:, 0]) == 0]) == {0, 1, 2}

    users, items, q = page.users.numpy(), table(page.item_tower), shares(page.item_ids)
    queries = table(page.user_tower)[users]
    expected = total("bilateral", queries, items, page.items, q, t1=0.5, query_ids=users)
    assert_allclose(page.loss, expected, 1e-5)


def check_keras(setup, added, computed, compiled):
    batch = next(iter(setup.data))
    q = shares(setup.log["item"], 30)

    def expected(model, loss, **options):
        queries = table(model.users)[batch["user"].numpy()]
        return total(loss, queries, table(model.items), batch["item"], q, **options)

    def added_loss(model):
        model(batch)
        return sum(model.losses)

    with_targets = setup.data.map(lambda rows: (rows, rows["item"]))
    for model, data, value, loss, options in [
        (added.model, setup.data, added_loss, "refined", {}),
        (computed.model, setup.data, lambda m: m.compute_loss(batch, None, m(batch)), "logq", {}),
        (
            compiled.model,
            with_targets,
            lambda m: m.loss(batch["item"], m(batch)),
            "refined",
            {"temperature": 0.2},
        ),
    ]:
        before = expected(model, loss, **options)
        assert_allclose(value(model), before, 1e-5)
        model.fit(data.take(1), verbose=0)
        assert expected(model, loss, **options) < before
    assert len(added.model.history.history["mean_loss"]) == 1


def check_keras_rs(_, page):
    for name, model in page.trained.items():
        users, items = table(model.users), table(model.items)
        expected = measured(users, items, page.test.pairs, page.train.pairs, 20)
        assert_allclose(page.ndcg[name], expected["ndcg"], 1e-3)
        best = model.predict(np.array([0]), verbose=0)["predictions"][0]
        assert_allclose(items[best] @ users[0], -np.sort(-items @ users[0])[:10], 1e-4)
    assert page.ndcg["Corrected"] > 1.5 * page.ndcg["Stock"]


def check_mining(page):
    mined, (users, items) = to_numpy(page.mined), map(table, page.towers)
    seen = np.zeros((page.log.num_users, page.log.num_items), bool)
    seen[page.users, page.items] = True
    assert mined.min() >= 0 and not np.take_along_axis(seen, mined, 1).any()

    rows = slice(None, None, 5000)
    y = {key: ids[rows] for key, ids in page.y.items()}
    own = {"negatives": items[y["negative_ids"]], "negative_ids": y["negative_ids"]}
    queries, q = users[page.users[rows]], shares(page.items)
    expected = total("logq", queries, items, y["item_ids"], q, remove_hits=True, **own)
    assert_allclose(to_numpy(page.model.compute_loss(page.users[rows], y)), expected, 1e-5)


def check_new_items(page):
    new = np.unique(page.new.pairs[:, 1])
    assert not np.isin(page.train.pairs[:, 1], new).any()
    items, (kernel, bias) = page.vectors[1], page.projection.get_weights()
    placed = page.features[new] @ kernel + bias
    assert_allclose(items[new], placed / np.linalg.norm(placed, axis=1, keepdims=True), atol=1e-5)
    # A blind guess finds 20 of the new movies in each list.
    assert page.recall > 5 * 20 / len(new)


def check_negatives(in_batch, mixed, _):
    items, p = table(in_batch.item_tower), shares(in_batch.item_ids)
    expected = total("refined", in_batch.queries, items, in_batch.item_ids, p)
    assert_allclose(in_batch.loss, expected, 1e-5)

    assert len(mixed.ids) == 8 + 4
    # An item that the table has not seen counts as half a draw.
    q = (7 * np.maximum(p, 0.5 / 8) + 4 / 10) / 11
    assert_allclose(mixed.q, q[mixed.ids.numpy()], 1e-6)
    assert_allclose(mixed.loss, total("refined", mixed.queries, items, mixed.ids, q), 1e-5)


def check_own_loss(_, page):
    # The negatives' mean of exp(s) is 2, and the positive's exp(s) is 1.
    value = page.Margin(0.2)([[1, 0, 0]], np.log([[1, 1, 3]], dtype="float32"))
    assert_allclose(value, np.log(1 + 2 * np.exp(0.2)), 1e-6)


def check_own_negatives(page):
    items, shown = table(page.item_tower), page.shown.numpy()
    own = {"negatives": items[shown], "negative_ids": shown, "negative_q": np.full((8, 2), 0.1)}
    expected = total("refined", page.queries, items, page.item_ids, in_batch=False, **own)
    assert_allclose(page.loss, expected, 1e-5)


def check_precision(page):
    model, items = page.model, np.zeros((4, 8))
    assert model.users.compute_dtype == "float16"
    # The smallest float16. A quarter of it is the first user's gradient, which needs the scaling.
    items[0, 0] = 2.0**-24
    model.users.set_weights([np.zeros((4, 8))])
    model.items.set_weights([items])
    history = model.fit(page.data, verbose=0).history
    assert_allclose(history["mean_loss"], np.log(4), 1e-5)
    assert table(model.users)[0, 0] < 0


def check_queue(stale, anew):
    items, q = table(stale.item_tower), shares(stale.item_ids)
    for page, batches in ((stale, 3), (anew, 4)):
        ids = np.tile(page.item_ids, batches)
        assert_array_equal(page.ids, ids)
        assert_allclose(page.loss, total("refined", page.queries, items, ids, q), 1e-5)


def check_saving(page, converted):
    lite = tf.lite.Interpreter(model_content=converted.flatbuffer).get_signature_runner()
    (name,) = lite.get_input_details()
    (vector,) = lite(**{name: np.int32([2])}).values()
    assert_allclose(vector, table(page.model.users)[[2]])

    page.model.fit(page.data, initial_epoch=1, epochs=2, verbose=0)
    for tower in ("users", "items"):
        assert_array_equal(table(getattr(page.resumed, tower)), table(getattr(page.model, tower)))
    assert_allclose(page.resumed.frequency([0, 1, 3]), [0.25, 0.5, 0.25])


def check_sequences(_, page, pooling, served, several):
    train, padding, items = page.train.pairs, page.log.num_items, table(page.items)[:-1]
    q = shares(train[:, 1], padding)
    lengths = np.sum(page.latest != padding, axis=1)
    queries = to_numpy(page.encoder(page.latest))[np.arange(len(lengths)), lengths - 1]
    assert_allclose(page.ndcg, measured(queries, items, page.test.pairs, train, 10)["ndcg"], 0.02)
    popular = measured(np.ones((len(lengths), 1)), q[:, None], page.test.pairs, train, 10)
    assert page.ndcg > 1.2 * popular["ndcg"]

    rows = np.flatnonzero(pooling.has_past)[:64]
    before, model = pooling.before[rows], pooling.pooled
    past = table(model.query_tower.layers[1])
    means = [past[line[line != padding]].mean(axis=0) for line in before]
    assert_allclose(to_numpy(model(before)), means, atol=1e-5)
    assert model.history.history["loss"][-1] < np.log(512) - 0.3

    for user, best in enumerate(to_numpy(served.best)):
        scores = items @ queries[user]
        scores[train[train[:, 0] == user, 1]] = -np.inf
        assert_allclose(scores[best], -np.sort(-scores)[:5], 1e-4)

    expected, (users, items) = 0, map(table, several.towers)
    for user in range(2):
        liked, scores = train[train[:, 0] == user, 1], items @ users[user]
        others = np.delete(np.exp(scores), liked).sum()
        expected += len(liked) ** -0.7 * np.log1p(others / np.exp(scores[liked])).sum()
    got = several.by_user.compute_loss(np.arange(2), several.seen[:2], None, several.weights[:2])
    assert_allclose(to_numpy(got), expected, 1e-4)


def check_serving(trained, exported, indexed, served, dialled, approximate):
    users, items = (table(tower.layers[-2]) for tower in (trained.model.users, trained.model.items))
    # Row 0 is for unknown ids.
    ann, vectors = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in (users[1], items[1:]))
    assert_allclose(exported.query[0], ann, atol=1e-6)
    assert_allclose(exported.vectors, vectors, atol=1e-6)

    order = [trained.catalogue[row].encode() for row in np.argsort(-(vectors @ ann))]
    assert indexed.titles[0].numpy().tolist() == order[:2]
    unseen = [title for title in order if title not in (b"Alien", b"Dune")]
    assert served.titles[0].numpy().tolist() == unseen[:2]

    scores = vectors @ ann - 0.1 * np.log(np.array([4, 1, 1, 2.5, 2.5, 1]) / 12)
    best = np.argsort(-scores)[:2]
    assert_allclose(dialled.scores[0], scores[best], atol=1e-5)
    assert approximate.rows.tolist() == [best.tolist()]
