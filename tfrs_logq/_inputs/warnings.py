"""Warnings for calls that run but cannot be meant, also from inside a graph."""

import warnings
import weakref

from tfrs_logq._core import selection
from tfrs_logq._core.batch import Batch, Options, Pool
from tfrs_logq._frameworks import Array, context, xp
from tfrs_logq._inputs.embeddings import SEQUENCE_ADVICE, Arguments

_HIDDEN_POSITIVES = (
    "`score_mask` is false on every row's positive, so the loss is 0 and nothing trains. To keep a "
    "user's history out of the negatives, pass it as `exclude_ids`, which leaves the positive in."
)
_FLATTENED_SEQUENCES = (
    "There are exactly B * T candidates for queries of shape [B, T, D]. " + SEQUENCE_ADVICE
)
# The samplers' living outputs, by `id`. Their values alone do not show a mode that does not fit.
_SAMPLER_MODES: dict[int, str] = {}


class WarnOnce:
    """Gives each of its owner's warnings once."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def wanted(self, message: str) -> bool:
        """Whether a condition for `message` is worth computing here."""
        return message not in self._given and context.can_call_back()

    @xp.plain_python
    def warn(self, condition: Array, message: str) -> None:
        holds = xp.known(condition)
        if holds:
            self._give(message)
        elif holds is None and self.wanted(message):
            context.call_if(condition, lambda: self._give(message))

    def _give(self, message: str) -> None:
        if message not in self._given:
            self._given.add(message)
            warnings.warn(message, UserWarning, stacklevel=3)


def remember_sampler_mode(output: Array, mode: str) -> None:
    _SAMPLER_MODES[id(output)] = mode
    weakref.finalize(output, _SAMPLER_MODES.pop, id(output), None)


def sampler_mode(*arrays: object) -> str | None:
    """The mode of the `MixedNegatives` that returned one of these very arrays, if any did."""
    return next((_SAMPLER_MODES[id(x)] for x in arrays if id(x) in _SAMPLER_MODES), None)


def warn_of_slips(
    once: WarnOnce, given: Arguments, batch: Batch, pool: Pool, options: Options
) -> None:
    mode = sampler_mode(given.candidate_ids, given.candidate_sampling_probability)
    if mode is not None:
        once.warn(
            (mode == "mixed") != options.in_batch_negatives,
            f"`MixedNegatives(mode={mode!r})` gives q for `in_batch_negatives={mode == 'mixed'}`, "
            f"but that is {options.in_batch_negatives} here, so the correction is wrong. Change "
            "one of the two, or use `tfrs_logq.layers.SampledSoftmax`, which sets both.",
        )
    rows = xp.size(batch.queries)
    if batch.mask is not None and once.wanted(_HIDDEN_POSITIVES):
        num_real = rows if batch.is_real is None else xp.sum(xp.cast(batch.is_real, "int32"))
        # A last batch of one row may be masked on purpose.
        once.warn(~xp.any(selection.has_positive(batch, pool)) & (num_real > 1), _HIDDEN_POSITIVES)
    if xp.rank(batch.queries) == 3 and once.wanted(_FLATTENED_SEQUENCES):
        length, columns = xp.size(batch.queries, 1), xp.size(batch.candidates.log_q)
        # With two heads, as many extra candidates as rows is usual enough.
        is_flattened = (length > 2) & (rows > 1) & xp.equal(columns, rows * length)
        once.warn(is_flattened, _FLATTENED_SEQUENCES)
