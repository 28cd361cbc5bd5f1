"""Two models that hold every public class between them, and each way to save and reopen them.

`python -m tests.workflows.saved FOLDER...` reopens what `save` wrote, and prints the outputs.
"""

import json
import sys
import traceback
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfrs_logq
from tests.workflows import models, toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, losses, metrics, sampling

FORMATS = ["config", "checkpoint", "weights", "keras", "saved_model"]
if not toy.IS_KERAS_3:
    FORMATS += ["keras_saved_model", "h5"]
COMPILED_FORMATS = [name for name in FORMATS if name in ("keras", "keras_saved_model")]
LOSS_NAMES = [f"{loss}_{targets}" for loss in toy.LOSSES for targets in ("labels", "ids")]
TEMPERATURE = 0.75


def batch(rows=slice(None)):
    columns = {"user": toy.USERS, "item": toy.ITEMS, "title": toy.STRING_IDS[toy.ITEMS]}
    return {name: tf.constant(column[rows]) for name, column in columns.items()}


def network(blank=False):
    """The layers and the task. All their state is still to be restored if `blank`."""
    users, items = models.towers()
    by_item, by_title = frequency.ItemFrequency(), frequency.ItemFrequency()
    streaming = frequency.StreamingFrequency(num_buckets=32, num_hashes=2, half_life=1e12)
    sampler = sampling.MixedNegatives(by_item, num_uniform=3, seed=1 if blank else 5)
    temperature = (keras.Variable if toy.IS_KERAS_3 else tf.Variable)(1.0)
    layer = tfrs_logq.layers.RetrievalLoss(
        losses.RefinedSoftmax(),
        temperature=temperature,
        loss_metrics=[metrics.MeanLoss(), metrics.RobustnessRadius()],
    )
    head = models.head_class("layer" if toy.IS_KERAS_3 else "task")
    task = head(losses.RefinedSoftmax(), frequency=by_title)

    inputs = {name: toy.id_input(name, column.dtype.name) for name, column in batch().items()}
    queries = users(inputs["user"])
    ids, q = sampler(inputs["item"])
    candidates, ids, q = sampling.CandidateQueue(4, 3)(items(ids), ids, q)
    outputs = {
        "layer": layer(queries, candidates, candidate_sampling_probability=q, candidate_ids=ids),
        "task": task(queries, items(inputs["item"]), candidate_ids=inputs["title"]),
        "ids": ids,
        "q": q,
        "by_item": by_item(inputs["item"]),
        "by_title": by_title(inputs["title"]),
        "streaming": streaming(inputs["title"]),
    }
    model = keras.Model(inputs, outputs)
    if blank:
        for tower in (users, items):
            tower.set_weights([0 * tower.get_weights()[0]])
    else:
        by_item.adapt(np.repeat(np.arange(5), toy.COUNTS))
        by_title.adapt(np.repeat(toy.STRING_IDS, toy.COUNTS))
        temperature.assign(TEMPERATURE)
        model(batch(), training=True)
    return model


def compiled():
    """The losses, each with and without `frequency=`."""
    model = models.scoring(LOSS_NAMES)
    counts = toy.item_frequency()
    model.compile(loss=[make(frequency=f) for make in toy.LOSSES.values() for f in (None, counts)])
    return model


def outputs(model):
    return _plain(model(batch(), training=False))


def _plain(tensors):
    return {name: np.asarray(tensor).tolist() for name, tensor in tensors.items()}


def _compiled_losses(model):
    scores = model({"user": tf.constant(toy.USERS), "item": tf.constant(toy.ITEMS)})
    targets = [np.eye(9), toy.BIG_IDS[toy.ITEMS]] * 4
    rows = zip(LOSS_NAMES, model.loss, targets, scores, strict=True)
    return _plain({name: loss(y_true, y_pred) for name, loss, y_true, y_pred in rows})


def save(folder):
    model, with_losses = network(), compiled()
    (folder / "config.json").write_text(model.to_json())
    tf.train.Checkpoint(model=model).write(str(folder / "checkpoint"))
    model.save_weights(str(folder / "network.weights.h5"))
    model.save(str(folder / "network.keras"))
    with_losses.save(str(folder / "compiled.keras"))
    if not toy.IS_KERAS_3:
        model.save_weights(str(folder / "network.h5"))
        model.save(str(folder / "network"), save_traces=False)
        with_losses.save(str(folder / "compiled"), save_traces=False)
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = {name: tf.TensorSpec([None], x.dtype) for name, x in batch().items()}
    archive.add_endpoint("serve", lambda x: model(x, training=False), [spec])
    archive.write_out(str(folder / "saved_model"))
    return model


def reopen(folder, kind):
    if kind == "saved_model":
        loaded = tf.saved_model.load(str(folder / "saved_model"))
        return _plain(loaded.serve(batch()))
    if kind in COMPILED_FORMATS:
        suffix = ".keras" if kind == "keras" else ""
        model, with_losses = (
            keras.models.load_model(str(folder / f"{name}{suffix}"))
            for name in ("network", "compiled")
        )
        return {**outputs(model), **_compiled_losses(with_losses)}
    if kind == "config":
        model = keras.models.model_from_json((folder / "config.json").read_text())
        # A config holds the tables and the temperature, but no weights and no queue.
        model.get_layer("users").set_weights([toy.USER_TABLE])
        model.get_layer("items").set_weights([toy.ITEM_TABLE])
        model(batch(), training=True)
        return outputs(model)
    model = network(blank=True)
    if kind == "checkpoint":
        tf.train.Checkpoint(model=model).read(str(folder / "checkpoint")).assert_consumed()
    else:
        model.load_weights(str(folder / ("network.h5" if kind == "h5" else "network.weights.h5")))
    return outputs(model)


def _attempt(folder, kind):
    try:
        return reopen(folder, kind)
    except Exception:
        return traceback.format_exc()


if __name__ == "__main__":
    # Whole models first, while nothing but loading them can have imported `tfrs_logq.tasks`.
    kinds = sorted(FORMATS, key=lambda kind: (kind not in COMPILED_FORMATS, kind != "keras"))
    print(json.dumps([{k: _attempt(Path(folder), k) for k in kinds} for folder in sys.argv[1:]]))
