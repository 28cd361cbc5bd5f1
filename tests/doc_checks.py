"""What a page's code must have computed, where an assertion on the page would not help its reader.

`check_<program>` gets one argument for each Python block: the variables after that block.
`prepare_<program>` first puts what the page would download into the working folder.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import frameworks, reference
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


def measured(queries, items, relevant, exclude, k):
    """Recall and NDCG by a full sort."""
    scores = np.asarray(queries, np.float64) @ items.T
    scores[tuple(exclude.T)] = -np.inf
    is_relevant = np.zeros(scores.shape, bool)
    is_relevant[tuple(relevant.T)] = True
    counted, gains = is_relevant.any(axis=1), 1 / np.log2(np.arange(k) + 2)
    hits = np.take_along_axis(is_relevant, np.argsort(-scores)[:, :k], 1)[counted]
    sizes = is_relevant.sum(axis=1)[counted]
    ideal = np.cumsum(gains)[np.minimum(sizes, k) - 1]
    return {"recall": np.mean(hits.sum(axis=1) / sizes), "ndcg": np.mean(hits @ gains / ideal)}


def check_readme(page):
    users, items = map(table, page.towers)
    q, best = shares(page.items), to_numpy(page.best)[0]
    scores = items @ users[0]
    scores[page.items[page.users == 0]] = -np.inf
    assert_allclose(scores[best], -np.sort(-scores)[:5], 1e-5)
    # Untrained or uncorrected, the model would recommend obscure films.
    assert np.median(q[best]) > np.quantile(q, 0.95)


def check_readme_tfrs(page):
    assert_allclose(page.loss, np.log1p(3 / np.e) + np.log1p(1 / 3 / np.e), 1e-6)


def check_from_tfrs_tfrs(trained, _, served, features, scaled):
    model, log, ids = trained.model, trained.log, trained.items[:8]
    rows = {name: tf.constant(column[:8]) for name, column in trained.rows.items()}
    items, q = model.items(log.item_ids).numpy(), shares(trained.items, log.num_items)
    expected = total("logq", model.users(rows["user"]).numpy(), items, ids, q)
    assert_allclose(model.compute_loss(rows), expected, 1e-5)
    scores = items @ model.users(tf.constant(["1"])).numpy()[0]
    scores[np.isin(log.item_ids, served.seen)] = -np.inf
    assert served.best.tolist() == log.item_ids[np.argsort(-scores)[:5]].tolist()
    assert np.isfinite(features.rich.items(tf.constant(["no such film"]))).all()

    tf.keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = scaled.Scaled(trained.tasks.Retrieval())
        model.compile("sgd")
        model.compute_loss(rows)
    finally:
        tf.keras.mixed_precision.set_global_policy("float32")
    # The smallest float16. Half of it is the first user's gradient, which is 0 without the scaling.
    users, items = (np.zeros_like(table(tower.layers[1])) for tower in (model.users, model.items))
    items[1, 0] = 2.0**-24
    model.users.layers[1].set_weights([users])
    model.items.layers[1].set_weights([items])
    model.fit({"user": log.user_ids[:2], "item": log.item_ids[:2]}, verbose=0)
    assert table(model.users.layers[1])[1, 0] > 0


def check_own_model(computed, compiled):
    users, items, q = computed.users, computed.items, shares(computed.items)

    def expected(model, loss, **options):
        towers = table(model.users)[users], table(model.items)
        return total(loss, *towers, items, q, remove_hits=True, **options)

    model, stacked = computed.model, compiled.stacked
    got = model.evaluate(users, items, batch_size=64, verbose=0, return_dict=True)
    assert_allclose(got["mean_loss"], expected(model, "logq") / 64, 1e-5)
    got = stacked.evaluate((users, items), items, batch_size=64, verbose=0)
    assert_allclose(got, expected(stacked, "refined", temperature=0.2), 1e-5)


def check_scale(_, page):
    users, items = map(table, page.towers)
    q = shares(page.items)
    expected = total("logq", users[page.users], items, page.items, q, remove_hits=True)
    got = page.model.evaluate(page.users, page.items, batch_size=16, verbose=0)
    assert_allclose(got, expected / 16, 1e-5)


def check_own_model_jax(_, page):
    for name, model in page.trained.items():
        users, items = table(model.users), table(model.items)
        expected = measured(users, items, page.test.pairs, page.train.pairs, 20)
        assert_allclose(page.ndcg[name], expected["ndcg"], 1e-3)
        best = model.predict(np.array([0]), verbose=0)["predictions"][0]
        assert_allclose(items[best] @ users[0], -np.sort(-items @ users[0])[:10], 1e-4)
    assert page.ndcg["Corrected"] > 1.5 * page.ndcg["Plain"]


def check_negatives(_, __, ___, page):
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
    items, placed = page.vectors[1], page.features[new] @ page.item_tower.get_weights()[1]
    assert_allclose(items[new], placed / np.linalg.norm(placed, axis=1, keepdims=True), atol=1e-5)
    # A blind guess finds 20 of the new movies in each list.
    assert page.recall > 5 * 20 / len(new)


def prepare_new_items_torch():
    """A tiny encoder, in a folder with the name of the real one."""
    pytest.importorskip("sentence_transformers")
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "green", "tea", "plum", "jam", "rye"]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=2, **sizes)
    tokenizer = transformers.BertTokenizer({word: number for number, word in enumerate(words)})
    for part in transformers.BertModel(config), tokenizer:
        part.save_pretrained("sentence-transformers/all-MiniLM-L6-v2")


def check_new_items_torch(encoded, defined, trained):
    import torch

    from tfrs_logq import datasets, layers

    log = datasets.load(encoded.pd.DataFrame({"user": "ann", "item": ["b2", "c3"]}))
    assert (datasets.with_features(log, "items.parquet")[1] == encoded.vectors[[1, 2, 0]]).all()
    titles = ["tea", "green tea", "plum jam", "rye", "green plum rye jam"]
    queries, ids = torch.eye(8)[:6], torch.tensor([0, 1, 2, 3, 4, 1])

    def gradients(chunk, training=False):
        tower, kept = defined.TextTower(encoded.NAME, titles, chunk).train(training), []
        softmax = layers.SampledSoftmax(tower, None, temperature=0.1)
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            loss = softmax(queries, ids)
        loss.backward()
        found = [x.grad.ravel() for x in tower.parameters() if x.grad is not None]
        return to_numpy(torch.cat(found)), sum(x.numel() for x in kept)

    (plain, all_kept), (chunked, few_kept) = gradients(None), gradients(2)
    assert abs(plain).max() > 1 and few_kept < all_kept / 10
    assert_allclose(chunked, plain, atol=1e-4 * abs(plain).max())
    # The second pass has to drop what the first one dropped.
    dropped = gradients(None, training=True)[0]
    assert abs(dropped - plain).max() > 0.01
    assert_allclose(gradients(5, training=True)[0], dropped, atol=1e-4 * abs(plain).max())
    before = defined.TextTower(encoded.NAME, titles).encoder.embeddings.word_embeddings.weight
    assert abs(trained.tower.encoder.embeddings.word_embeddings.weight - before).max() > 1e-5


def check_sequences(page, pooling, served, several):
    train, padding, items = page.train.pairs, page.log.num_items, table(page.items)
    items /= np.linalg.norm(items, axis=1, keepdims=True)
    q = shares(train[:, 1], padding)
    lengths = np.sum(page.latest != padding, axis=1)
    queries = to_numpy(page.encoder(page.latest))[np.arange(len(lengths)), lengths - 1]
    assert_allclose(page.ndcg, measured(queries, items, page.test.pairs, train, 10)["ndcg"], 0.02)
    popular = measured(np.ones((len(lengths), 1)), q[:, None], page.test.pairs, train, 10)
    assert page.ndcg > 1.2 * popular["ndcg"]

    rows = np.flatnonzero(pooling.has_past)[:64]
    before, model = pooling.before[rows], pooling.pooled
    past = table(model.query_tower.layers[0])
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


def check_serving(*blocks):
    trained, served = blocks[4:6]  # The two blocks of the SavedModel.
    assert trained.catalogue.tolist() == ["3-C", "5-D", "7-A", "7-B", "9-E"]
    ann, vectors = trained.towers[0](served.ann)[0], table(trained.towers[1].layers[-1])[1:]
    scores = vectors @ ann.numpy() - 0.5 * np.log((np.array([1, 1, 2, 1, 1]) / 6 + 1 / 5) / 2)
    unseen = scores[[0, 1, 4]]
    assert_allclose(served.answer["scores"][0], -np.sort(-unseen)[:2], atol=1e-5)
