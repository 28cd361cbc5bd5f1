"""Every public class with the settings and state of the second release, in every format.

`save` stores the models' outputs beside the files, so the release that wrote them is the reference.
"""

import json

import numpy as np
import tensorflow as tf

from tests.workflows import models, sampled, saved, toy
from tests.workflows.toy import keras
from tfrs_logq import frequency, layers, losses, metrics, sampling

Variable = keras.Variable if toy.IS_KERAS_3 else tf.Variable
PADDING = 4


def batch(rows=slice(None)):
    return {**saved.batch(rows), "big": tf.constant(toy.BIG_IDS[toy.ITEMS[rows]])}


def _tower(table, blank):
    """By an initializer, so that a config holds the table too."""
    start = "zeros" if blank else keras.initializers.Constant(table.tolist())
    return keras.layers.Embedding(*table.shape, embeddings_initializer=start)


def _exact(ids, blank):
    return frequency.ItemFrequency.from_counts(ids, [1, 2, 3, 4, 5] if blank else toy.COUNTS)


def _streaming():
    return frequency.StreamingFrequency(num_buckets=32, num_hashes=2, half_life=12)


def _own_loss(blank, **arguments):
    loss = sampled.Scaled(**arguments)
    loss.scale.assign(1.0 if blank else sampled.SCALE)
    return loss


def _sampled_softmaxes(queries, inputs, blank):
    seed, catalogue = (1, [0, 1]) if blank else (5, [0, 2, 3, 4])

    def on_rows(table, loss=None, **arguments):
        layer = layers.SampledSoftmax(_tower(toy.ITEM_TABLE, blank), table, loss, **arguments)
        return layer(queries, inputs["item"])

    draws = {"num_uniform": 3, "seed": seed}
    hashing = keras.Sequential(
        [toy.id_input("text", "string"), keras.layers.Hashing(5), _tower(toy.ITEM_TABLE, blank)]
    )
    titles = np.where(toy.STRING_IDS == "", "other", toy.STRING_IDS)
    on_strings = layers.SampledSoftmax(
        hashing, _exact(titles, blank), negatives="mixed", padding_id="", **draws
    )
    return {
        "batch": on_rows(_streaming(), _own_loss(blank), padding_id=PADDING),
        "uncorrected": on_rows(None, toy.LOSSES["bilateral"](), temperature=0.5),
        "mixed": on_rows(_streaming(), negatives="mixed", catalogue=catalogue, **draws),
        "mixed_strings": on_strings(queries, inputs["title"]),
        "uniform": on_rows(None, negatives="uniform", catalogue=catalogue, **draws),
        "all": on_rows(
            _exact(np.arange(5), blank),
            losses.RefinedSoftmax(reduction="sum_over_batch_size"),
            negatives="all",
            temperature=Variable(2.0 if blank else 0.75),
            loss_metrics=[metrics.MeanLoss(), metrics.RobustnessRadius()],
            cross_replica=True,
        ),
    }


def _heads(queries, candidates, inputs, blank):
    task_only = {}
    if not toy.IS_KERAS_3:
        accuracy = keras.metrics.CategoricalAccuracy("accuracy")
        task_only = {"batch_metrics": [accuracy], "match_metrics_by": "score"}
    heads = {
        "hardest": layers.RetrievalLoss(
            _own_loss(blank),
            num_hard_negatives=3,
            remove_accidental_hits=True,
            frequency=_exact(toy.BIG_IDS, blank),
            merge_duplicates=False,
        ),
        "foreign": layers.RetrievalLoss(keras.losses.CategoricalHinge(), temperature=0.5),
        "task": models.head_class("layer" if toy.IS_KERAS_3 else "task")(
            _own_loss(blank), frequency=_streaming(), merge_duplicates=True, **task_only
        ),
    }
    return {
        name: head(queries, candidates, candidate_ids=inputs["big"]) for name, head in heads.items()
    }


def _sources(candidates, inputs, blank):
    titles = _exact(toy.STRING_IDS, blank)
    uniform = sampling.MixedNegatives(titles, 4, 1 if blank else 5, mode="uniform")
    everything = sampling.MixedNegatives(_exact(toy.BIG_IDS, blank), mode="all")
    queue = sampling.CandidateQueue(6, 3, warmup_steps=2, max_id_bytes=16)
    queued = queue(candidates, inputs["title"], titles(inputs["title"]))
    return {
        "drawn": uniform(inputs["title"])[0],
        "listed": everything(inputs["big"])[0],
        "streaming": _streaming()(inputs["title"]),
        **dict(zip(("queue_embeddings", "queue_ids", "queue_q"), queued, strict=True)),
    }


def network(blank=False):
    """The layers and the task. If `blank`, every table, seed and variable has other values."""
    inputs = {name: toy.id_input(name, column.dtype.name) for name, column in batch().items()}
    queries = _tower(toy.USER_TABLE, blank)(inputs["user"])
    candidates = _tower(toy.ITEM_TABLE, blank)(inputs["item"])
    parts = {
        **_sampled_softmaxes(queries, inputs, blank),
        **_heads(queries, candidates, inputs, blank),
        **_sources(candidates, inputs, blank),
    }
    return keras.Model(inputs, parts)


def compiled():
    """The losses with `temperature=`: a number or a variable, with `frequency=` or without."""
    table = toy.item_frequency()
    every = [
        losses.LogQSoftmax(frequency=table, temperature=0.5),
        losses.NoPositiveSoftmax(temperature=0.25, reduction="sum_over_batch_size"),
        losses.RefinedSoftmax(frequency=table, temperature=Variable(0.75, trainable=False)),
        toy.LOSSES["bilateral"](frequency=table, temperature=2.0),
        sampled.Scaled(frequency=table, temperature=0.5),
    ]
    model = models.scoring([f"scores_{number}" for number in range(len(every))])
    model.compile(loss=every)
    return model


def _plain(tensors):
    arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    return {
        name: [text.decode() for text in array] if array.dtype == object else array.tolist()
        for name, array in arrays.items()
    }


def _outputs(model):
    # A training call, so that the streaming counts' ages matter too.
    return _plain(model(batch(), training=True))


def _compiled_losses(model):
    stacked = np.stack([toy.USER_TABLE[toy.USERS], toy.ITEM_TABLE[toy.ITEMS]], 1)
    given = batch()["big"], tf.constant(stacked, tf.float32)
    return _plain({f"compiled_{loss.name}": loss(*given) for loss in model.loss})


def reopen(folder, kind):
    """The outputs of the files of this kind, which is one of `saved.FORMATS`."""
    if kind == "saved_model":
        loaded = tf.saved_model.load(str(folder / "saved_model"))
        return _plain(loaded.serve(batch()))
    if kind in saved.COMPILED_FORMATS:
        suffix = ".keras" if kind == "keras" else ""
        model, with_losses = (
            keras.models.load_model(str(folder / f"{name}{suffix}"))
            for name in ("network", "compiled")
        )
        return {**_outputs(model), **_compiled_losses(with_losses)}
    if kind == "config":
        return _outputs(keras.models.model_from_json((folder / "config.json").read_text()))
    model = network(blank=True)
    if kind == "checkpoint":
        tf.train.Checkpoint(model=model).read(str(folder / "checkpoint")).assert_consumed()
    else:
        model.load_weights(str(folder / ("network.h5" if kind == "h5" else "network.weights.h5")))
    return _outputs(model)


def save(folder):
    model, with_losses = network(), compiled()
    for rows in (slice(0, 9), slice(3, 7)):
        model(batch(rows), training=True)
    (folder / "config.json").write_text(model.to_json())
    tf.train.Checkpoint(model=model).write(str(folder / "checkpoint"))
    model.save_weights(str(folder / "network.weights.h5"))
    model.save(str(folder / "network.keras"))
    with_losses.save(str(folder / "compiled.keras"))
    if toy.IS_KERAS_3:
        from tests.workflows import portable

        portable.save(folder / "portable")
    else:
        model.save_weights(str(folder / "network.h5"))
        model.save(str(folder / "network"), save_traces=False)
        with_losses.save(str(folder / "compiled"), save_traces=False)

    # An export is a graph that never runs this package's code, so one layer stands for all.
    served = keras.Model(model.input, {"mixed": model.output["mixed"]})
    archive = keras.export.ExportArchive()
    archive.track(served)
    spec = {name: tf.TensorSpec([None], x.dtype) for name, x in batch().items()}
    archive.add_endpoint("serve", lambda x: served(x, training=True), [spec])
    archive.write_out(str(folder / "saved_model"))

    outputs = _outputs(model)
    with_compiled = {**outputs, **_compiled_losses(with_losses)}
    stored = {
        **dict.fromkeys(saved.FORMATS, outputs),
        **dict.fromkeys(saved.COMPILED_FORMATS, with_compiled),
        "saved_model": {"mixed": outputs["mixed"]},
        # A config holds no queue, no sampler's position and no variable of a user's loss.
        "config": reopen(folder, "config"),
    }
    (folder / "outputs.json").write_text(json.dumps(stored))
