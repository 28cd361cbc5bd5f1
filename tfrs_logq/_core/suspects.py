"""Calls of the task and the layer that run, but are probably not what the caller meant."""

import tensorflow as tf

from tfrs_logq._core import selection
from tfrs_logq._core.batch import Batch, Options
from tfrs_logq._core.checks import same, size
from tfrs_logq._core.inputs.embeddings import SEQUENCE_ADVICE, Arguments
from tfrs_logq._core.notices import Notices
from tfrs_logq._core.pool import Pool
from tfrs_logq.sampling._mixed import sampler_mode

_HIDDEN_POSITIVES = (
    "`score_mask` is false on every row's positive, so the loss is 0 and nothing trains. To keep a "
    "user's history out of the negatives, pass it as `exclude_ids`, which leaves the positive in."
)
_FLATTENED_SEQUENCES = (
    "There are exactly B * T candidates for queries of shape [B, T, D]. " + SEQUENCE_ADVICE
)


def warn(notices: Notices, given: Arguments, batch: Batch, pool: Pool, options: Options) -> None:
    mode = sampler_mode(given.candidate_ids, given.candidate_sampling_probability)
    if mode is not None:
        notices.warn(
            (mode == "mixed") != options.in_batch_negatives,
            f"`MixedNegatives(mode={mode!r})` gives q for `in_batch_negatives={mode == 'mixed'}`, "
            f"but that is {options.in_batch_negatives} here, so the correction is wrong. Change "
            "one of the two, or use `tfrs_logq.layers.SampledSoftmax`, which sets both.",
        )
    if batch.mask is not None and notices.wanted(_HIDDEN_POSITIVES):
        is_real = tf.ones_like(batch.weights) if batch.is_real is None else batch.is_real
        # A last batch of one row may be masked on purpose.
        has_rows = tf.math.count_nonzero(is_real) > 1
        is_hidden = ~tf.reduce_any(selection.has_positive(batch, pool))
        notices.warn(has_rows & is_hidden, _HIDDEN_POSITIVES)
    if batch.queries.shape.rank == 3 and notices.wanted(_FLATTENED_SEQUENCES):
        rows, length = size(batch.queries, 0), size(batch.queries, 1)
        # With two heads, as many extra candidates as rows is usual enough.
        is_flattened = (length > 2) & (rows > 1) & same(size(batch.candidates.log_q), rows * length)
        notices.warn(is_flattened, _FLATTENED_SEQUENCES)
