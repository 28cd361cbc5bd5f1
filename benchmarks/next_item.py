"""Trains a next-item model and scores it: python benchmarks/next_item.py FILE FOLDER"""

import argparse
import dataclasses
import json
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from attention import Encoder
from histories import PADDING, Batch, Ids, epoch, latest_rows, read_histories

# isort: split
import tensorflow as tf

import tfrs_logq

LOSSES = ("uncorrected", "corrected", "exact")


@dataclasses.dataclass(frozen=True)
class Settings:
    loss: str = "exact"
    # The rate warms up over the first 2% of them, and then falls to zero.
    epochs: int = 36
    epochs_per_validation: int = 4
    length: int = 200  # a multiple of histories.STRIDE
    rows: int = 16  # even
    # This many of the user's latest items are not negatives.
    num_seen: int = 256
    learning_rate: float = 0.004
    weight_decay: float = 0.1
    dropout: float = 0.2
    # The weights that are scored are a moving average over about this share of the steps so far.
    averaging: float = 0.05
    seed: int = 0


class Run(tf.Module):
    """A model, with all that an interrupted run needs to go on."""

    def __init__(self, histories: Sequence[Ids], settings: Settings) -> None:
        super().__init__()
        tf.keras.utils.set_random_seed(settings.seed)
        self.settings = settings
        num_items = max(int(history.max()) for history in histories)
        self.encoder, self.average, self.best = (
            Encoder(num_items, settings.length, settings.dropout) for _ in range(3)
        )
        targets = np.concatenate([history[1:-2] for history in histories])
        counts = np.bincount(targets, minlength=num_items + 1)
        frequency = tfrs_logq.frequency.ItemFrequency.from_counts(
            range(1, num_items + 1), counts[1:]
        )
        self.softmax = tfrs_logq.layers.SampledSoftmax(
            self.encoder.items,
            None if settings.loss == "uncorrected" else frequency,
            negatives="all" if settings.loss == "exact" else "batch",
            padding_id=PADDING,
        )
        self.optimizer = tf.keras.optimizers.AdamW(
            weight_decay=settings.weight_decay, beta_2=0.98, jit_compile=False
        )
        self.optimizer.exclude_from_weight_decay(var_names=["bias", "scale"])
        self.optimizer.build(self.encoder.trainable_variables)
        self.epochs, self.best_epoch, self.best_ndcg, self.seconds = (
            tf.Variable(start, trainable=False) for start in (0, 0, -1.0, 0.0)
        )

    @tf.function
    def step(self, batch: Batch, rate: tf.Tensor) -> None:
        weights = self.encoder.trainable_variables
        with tf.GradientTape() as tape:
            queries = self.encoder(batch.items, batch.users, training=True)
            queries = tf.reshape(queries, [*batch.targets.shape, -1])
            loss = self.softmax(queries, batch.targets, exclude_ids=batch.seen)
        gradients = [tf.convert_to_tensor(part) for part in tape.gradient(loss, weights)]
        self.optimizer.learning_rate.assign(rate)
        self.optimizer.apply_gradients(zip(gradients, weights, strict=True))
        span = 1 + self.settings.averaging * tf.cast(self.optimizer.iterations - 1, tf.float32)
        for average, weight in zip(self.average.trainable_variables, weights, strict=True):
            average.assign_add((weight - average) / span)

    def train_epoch(self, histories: Sequence[Ids]) -> None:
        settings, number = self.settings, int(self.epochs)
        random = np.random.default_rng([settings.seed, number])
        batches = list(epoch(histories, settings.length, settings.rows, settings.num_seen, random))
        for index, batch in enumerate(batches):
            done = (number + (index + 0.5) / len(batches)) / settings.epochs
            rate = settings.learning_rate * min(done / 0.02, (1 - done) / 0.98)
            self.step(batch, tf.constant(rate))
        self.epochs.assign_add(1)

    def keep_if_best(self, ndcg: float) -> None:
        if ndcg > self.best_ndcg:
            self.best_ndcg.assign(ndcg)
            self.best_epoch.assign(self.epochs)
            pairs = zip(
                self.best.trainable_variables, self.average.trainable_variables, strict=True
            )
            for best, average in pairs:
                best.assign(average)


def score(encoder: Encoder, histories: Sequence[Ids], settings: Settings) -> tuple[float, float]:
    """HR@10 and NDCG@10 of each history's last item, among all items but its earlier ones."""
    known = [history[:-1] for history in histories]
    rows = latest_rows(known, settings.length)
    is_last = (rows.users >= 0) & (rows.positions == np.array([*map(len, known)])[rows.users] - 1)
    # The last batch is filled up with earlier rows.
    order = np.resize(np.arange(len(is_last)), (-(-len(is_last) // settings.rows), settings.rows))
    queries = np.zeros((len(known), encoder.items.output_dim), np.float32)
    encode = tf.function(lambda items, users: encoder(items, users, training=False))
    for part in order:
        outputs = encode(rows.items[part], rows.users[part]).numpy()
        queries[rows.users[part][is_last[part]]] = outputs[is_last[part]]
    seen = np.repeat(np.arange(len(known)), [*map(len, known)]), np.concatenate(known)
    metrics = tfrs_logq.evaluation.evaluate(
        queries,
        encoder.items.embeddings,
        [(user, history[-1]) for user, history in enumerate(histories)],
        exclude=np.column_stack(seen),
        ks=(10,),
        eligible=np.arange(encoder.items.input_dim) != PADDING,
    )
    return metrics["hit_rate@10"], metrics["ndcg@10"]


def train(histories: Sequence[Ids], settings: Settings, folder: Path) -> Run:
    """Trains on all but each user's last two items. It saves to `folder` after each epoch."""
    start = time.perf_counter()
    _claim(folder, settings)
    run = Run(histories, settings)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(run=run), folder, max_to_keep=1)
    manager.restore_or_initialize()
    start -= float(run.seconds)
    for number in range(int(run.epochs) + 1, settings.epochs + 1):
        run.train_epoch([history[:-2] for history in histories])
        line = f"{settings.loss}, epoch {number}"
        if number % settings.epochs_per_validation == 0 or number == settings.epochs:
            hit_rate, ndcg = score(run.average, [history[:-1] for history in histories], settings)
            run.keep_if_best(ndcg)
            line += f", validation HR@10 {hit_rate:.4f}, NDCG@10 {ndcg:.4f}"
        run.seconds.assign(time.perf_counter() - start)
        manager.save()
        print(f"{line}, {float(run.seconds):.0f} s", flush=True)
    return run


def _claim(folder: Path, settings: Settings) -> None:
    record, wanted = folder / "settings.json", dataclasses.asdict(settings)
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(wanted))
    elif (found := json.loads(record.read_text())) != wanted:
        raise ValueError(f"{folder} holds a run with other settings, {found}. Give a new folder.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="lines of `user item`, each user's in time order")
    parser.add_argument("folder", type=Path, help="for checkpoints; the same command resumes")
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=["exact"])
    parser.add_argument("--validate", action="store_true", help="leave the test split alone")
    parser.add_argument("--set", type=json.loads, default={}, help="other settings, as JSON")
    args = parser.parse_args()

    histories = read_histories(args.file)
    lines = ["| loss | HR@10 | NDCG@10 | validation NDCG@10 | best epoch | seconds |"]
    for loss in args.losses:
        settings = Settings(loss, **args.set)
        run = train(histories, settings, args.folder / loss)
        if not args.validate:
            hit_rate, ndcg = score(run.best, histories, settings)
            lines.append(
                f"| {loss} | {hit_rate:.4f} | {ndcg:.4f} | {float(run.best_ndcg):.4f} "
                f"| {int(run.best_epoch)} | {float(run.seconds):.0f} |"
            )
    if not args.validate:
        print(*lines, sep="\n")


if __name__ == "__main__":
    main()
