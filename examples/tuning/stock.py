"""The stock TFRS task, with all the help that a search can give it."""

import tensorflow as tf
import tensorflow_recommenders as tfrs

from tfrs_logq import frequency, sampling


class StockModel(tfrs.Model):
    """Trains on batches of (users, items, weights), as `TwoTower` does."""

    def __init__(
        self,
        query_tower: tf.keras.Model,
        item_tower: tf.keras.Model,
        counts: frequency.ItemFrequency,
        *,
        temperature: tf.Variable,
        passes_q: bool,
        num_uniform: int | None,
        histories: tf.RaggedTensor | None,
    ) -> None:
        super().__init__()
        self.query_tower, self.item_tower, self._counts = query_tower, item_tower, counts
        self._task = tfrs.tasks.Retrieval(temperature=temperature, remove_accidental_hits=True)
        self._sampler = num_uniform and sampling.MixedNegatives(counts, num_uniform, seed=0)
        self._passes_q, self._histories = passes_q, histories

    def compute_loss(self, batch: tuple[tf.Tensor, ...], training: bool = False) -> tf.Tensor:
        users, items, weights = batch
        ids, q = self._sampler(items) if self._sampler else (items, self._counts(items))
        seen = None if self._histories is None else tf.gather(self._histories, users)
        return self._task(
            self.query_tower(users),
            self.item_tower(ids),
            sample_weight=weights,
            candidate_sampling_probability=q if self._passes_q else None,
            candidate_ids=ids,
            score_mask=None if seen is None else history_mask(seen, ids),
        )


def history_mask(seen: tf.RaggedTensor, ids: tf.Tensor) -> tf.Tensor:
    """The task's `score_mask`: false on what each row has `seen`, but not on its positive."""
    _, slot = tf.unique(tf.concat([ids, seen.values], 0), tf.int64)
    column, seen_slot = slot[: tf.size(ids)], slot[tf.size(ids) :]
    # The candidates have the first slots. One more takes all the other items.
    spare = tf.reduce_max(column) + 1
    cells = tf.stack([seen.value_rowids(), tf.minimum(seen_slot, spare)], axis=1)
    counts = tf.scatter_nd(cells, tf.ones_like(seen_slot, tf.int32), [seen.nrows(), spare + 1])
    is_unseen = tf.gather(counts, column, axis=1) == 0
    return tf.linalg.set_diag(is_unseen, tf.ones([seen.nrows()], tf.bool))
