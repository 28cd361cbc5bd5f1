"""One process of a cluster. Run this module with the arguments ROLE, CLUSTER and FOLDER.

A role such as "worker:0" or "ps:1" serves that task. "whole" and "partitioned" train on the tasks,
and write what they saw to `FOLDER/ROLE.pickle`.
"""

import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.frequency.state import snapshot
from tfrs_logq import frequency, layers, losses, sampling

ITEMS = np.array([0, 1, 0, 2, 0, 1, 3, 4])
STEPS, QUEUE_SIZE = 24, 256


def as_ids(items, strings):
    items = tf.convert_to_tensor(items, tf.int64)
    return tf.strings.as_string(items) if strings else items


class Model(tf.keras.Model):
    def __init__(self, strings):
        super().__init__()
        self.strings = strings
        self.users, self.items = (tf.keras.layers.Embedding(8, 2) for _ in range(2))
        self.exact = frequency.ItemFrequency()
        self.streaming = frequency.StreamingFrequency(64, half_life=1e15)
        self.sampler = sampling.MixedNegatives(self.streaming, 16, seed=0, catalogue=self.exact)
        self.queue = sampling.CandidateQueue(QUEUE_SIZE, 2)
        self.in_batch = layers.RetrievalLoss(losses.RefinedSoftmax(), frequency=self.exact)

    def call(self, items, training=None):
        queries, candidates = self.users(tf.range(8)), self.items(items)
        ids = as_ids(items, self.strings)
        self.add_loss(self.in_batch(queries, candidates, candidate_ids=ids))
        drawn, q = self.sampler(ids)
        self.queue(candidates, ids, q[:8])
        return {"drawn": drawn[8:], "q": self.exact(ids), "loss": self.losses[0]}


def train(cluster, folder, is_partitioned):
    partitioner = tf.distribute.experimental.partitioners.FixedShardsPartitioner(2)
    strategy = tf.distribute.ParameterServerStrategy(
        tf.distribute.cluster_resolver.SimpleClusterResolver(cluster, rpc_layer="grpc"),
        partitioner if is_partitioned else None,
    )
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        model = Model(strings=is_partitioned)
        model.compile(tf.keras.optimizers.SGD(0.1))
    model.exact.adapt(as_ids(ITEMS, is_partitioned))
    data = tf.keras.utils.experimental.DatasetCreator(
        lambda context: tf.data.Dataset.from_tensors(ITEMS).repeat()
    )
    history = model.fit(data, epochs=2, steps_per_epoch=STEPS // 2, verbose=0).history
    results = {"losses": history["loss"]}
    results |= {name: snapshot(getattr(model, name)) for name in ("streaming", "sampler", "queue")}

    def on_workers(call, times):
        step = tf.function(lambda: strategy.run(call), autograph=False)
        return coordinator.fetch([coordinator.schedule(step) for _ in range(times)])

    results["reads"] = on_workers(lambda: model(tf.constant(ITEMS), training=False), 12)
    results["shares"] = model.streaming(as_ids(range(5), is_partitioned), training=False).numpy()

    path = tf.train.Checkpoint(table=model.exact).write(str(folder / "table"))
    with strategy.scope():
        restored = frequency.ItemFrequency()
    tf.train.Checkpoint(table=restored).read(path).assert_consumed()
    results["restored"] = on_workers(lambda: restored(as_ids(ITEMS, is_partitioned)), 1)[0]

    outside = frequency.ItemFrequency.from_counts([1], [1])
    try:
        on_workers(lambda: outside(tf.constant([1])), 1)
    except ValueError as error:
        results["outside"] = str(error)
    return results


def main(role, cluster, folder):
    cluster = tf.train.ClusterSpec(json.loads(cluster))
    if ":" not in role:
        results = train(cluster, Path(folder), is_partitioned=role == "partitioned")
        (Path(folder) / f"{role}.pickle").write_bytes(pickle.dumps(results))
        # The coordinator's threads would keep the process waiting for its workers.
        os._exit(0)
    job, task = role.split(":")
    tf.distribute.Server(cluster, job, int(task), "grpc").join()


if __name__ == "__main__":
    main(*sys.argv[1:])
