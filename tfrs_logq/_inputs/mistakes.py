"""Detects calls that would run, but are almost certainly the caller's mistake."""

import weakref

from tfrs_logq import _checks as check
from tfrs_logq._checks import Checks, WarnOnce
from tfrs_logq._core import selection
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._frameworks import Array, context, xp
from tfrs_logq._inputs.check_embeddings import SEQUENCE_ADVICE, EmbeddingArguments

# A smaller batch, such as an epoch's last, may have all of its rows masked on purpose.
_TOO_MANY_TO_HIDE = 16
# The mode of each live array that a sampler returned, by `id`. Its values do not reveal the mode.
_SAMPLER_MODES: dict[int, str] = {}


def remember_sampler_mode(output: Array, mode: str) -> None:
    _SAMPLER_MODES[id(output)] = mode
    weakref.finalize(output, _SAMPLER_MODES.pop, id(output), None)


def require_samplers_mode(given: EmbeddingArguments, options: Options) -> None:
    """Raises if ids or q come straight from a `MixedNegatives` whose mode needs other options."""
    for array in (given.candidate_ids, given.candidate_sampling_probability):
        mode = _SAMPLER_MODES.get(id(array))
        if mode is not None and (mode == "mixed") != options.in_batch_negatives:
            raise ValueError(
                f"`MixedNegatives(mode={mode!r})` gives q for `in_batch_negatives="
                f"{mode == 'mixed'}`, but that is {options.in_batch_negatives} here, so the "
                "correction would be wrong. Change one of the two, or use "
                "`tfrs_logq.layers.SampledSoftmax`, which sets both."
            )


def require_a_positive(checks: Checks, once: WarnOnce, batch: Batch) -> None:
    """Raises, or warns in a small batch, if a [B, C] mask hides the positive of every row."""
    if batch.mask is None or 1 in check.shape(batch.mask):
        return
    message = (
        "`score_mask` is false on every row's positive, so the loss is 0 and nothing trains. To "
        "keep a user's history out of the negatives, pass it as `exclude_ids`, which leaves the "
        "positive in."
    )
    batch = checks.after(batch)
    count = xp.size(batch.weights)
    num_real = count if batch.is_real is None else xp.sum(xp.cast(batch.is_real, "int32"))
    hides_all = ~xp.any(selection.has_positive(batch, Pool.of(batch)))
    checks.require(~(hides_all & (num_real >= _TOO_MANY_TO_HIDE)), message)
    if context.is_eager() and count < _TOO_MANY_TO_HIDE:
        once.warn(hides_all & (num_real > 1), message)


def warn_of_flattened_sequences(once: WarnOnce, batch: Batch) -> None:
    if xp.rank(batch.queries) == 3:
        rows, length = xp.size(batch.queries), xp.size(batch.queries, 1)
        # Two heads with B extra candidates also give B * 2 columns, and that is common.
        once.warn(
            (length > 2) & (rows > 1) & xp.equal(xp.size(batch.candidates.log_q), rows * length),
            "There are exactly B * T candidates for queries of shape [B, T, D]. " + SEQUENCE_ADVICE,
        )
