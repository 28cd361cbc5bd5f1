"""The layer that computes a loss from query embeddings and item ids."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tfrs_logq import _arguments, _callers, losses
from tfrs_logq._checks import Checks
from tfrs_logq._core.batch import Options
from tfrs_logq._frameworks import Array, context, variables, xp
from tfrs_logq._frequency.base import Frequency, TrainingMode, in_batch_estimator
from tfrs_logq._inputs import run
from tfrs_logq._inputs.check_items import CheckedItems, ItemArguments
from tfrs_logq._inputs.correct import correct
from tfrs_logq._inputs.draw import draw
from tfrs_logq._inputs.embed import Embedder, embed
from tfrs_logq._keras import base, internals, spare_rows, towers
from tfrs_logq._keras.platform import IS_KERAS_3, keras
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.layers._loss_layer import LossLayer
from tfrs_logq.sampling import MixedNegatives


@base.registered
class SampledSoftmax(LossLayer):
    """Computes a retrieval loss from query embeddings and the ids of their items.

    It drops the padding, draws the negatives, runs the item tower, corrects the scores, and removes
    accidental hits and histories. It equals `MixedNegatives`, then the tower, then `RetrievalLoss`.

    Args:
        item_tower: Maps [U] ids to [U, D] embeddings: an `Embedding`, or a model that looks
            features up by id. It may be shared with the query side.
        frequency: The items' frequency in the training rows. None leaves in-batch negatives
            uncorrected; "uniform" and "all" need it only as a catalogue.
        loss: Any `losses.RowLoss`. The default is `LogQSoftmax()`.
        negatives: "batch" for the batch's other items, or a mode of `MixedNegatives`: "mixed",
            "uniform" or "all".
        num_uniform: The number of uniform draws, for "mixed" and "uniform".
        catalogue: The ids to draw from, if not those of `frequency`.
        padding_id: Entries of `item_ids` with this id make no row. The default is that of the table
            that the tower starts with: N for an `IdEmbedding`, 0 with `mask_zero=True`, or a
            PyTorch `padding_idx`.
        temperature: As in `RetrievalLoss`.
        loss_metrics: As in `RetrievalLoss`.
        cross_replica: As in `RetrievalLoss`.
        seed: Fixes the uniform draws.

    >>> tower = keras.layers.Embedding(5, 8, embeddings_initializer="zeros")
    >>> frequency = ItemFrequency.from_counts([1, 2, 3, 4], [4, 3, 2, 1])
    >>> layer = SampledSoftmax(tower, frequency, negatives="all", padding_id=0)
    >>> round(float(layer([[[0.0] * 8] * 2] * 2, [[1, 2], [0, 3]])), 4)  # 3 * log(4)
    4.1589
    """

    def __init__(
        self,
        item_tower: Callable[..., Array],
        frequency: Frequency | None,
        loss: losses.RowLoss | None = None,
        *,
        negatives: str = "batch",
        num_uniform: int | None = None,
        catalogue: Any = None,
        padding_id: int | str | None = None,
        temperature: Array | None = None,
        loss_metrics: Sequence[keras.metrics.Metric] | None = None,
        cross_replica: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if not callable(item_tower) or isinstance(item_tower, type):
            raise ValueError(f"`item_tower` must be a layer or a model, got {item_tower!r}.")
        if not isinstance(loss, losses.RowLoss | None):
            raise ValueError(
                f"`loss` must be an instance of a `tfrs_logq.losses.RowLoss`, got {loss!r}. Other "
                "losses work in `RetrievalLoss`."
            )
        _check_source(negatives, frequency, num_uniform, catalogue)
        options = Options(
            in_batch_negatives=negatives in ("batch", "mixed"),
            # Each replica has the whole catalogue, which gathering would count once for each.
            cross_replica=_arguments.flag("cross_replica", cross_replica) and negatives != "all",
        )
        super().__init__(loss, loss_metrics, temperature, frequency, options, **kwargs)
        self._item_tower, self._negatives = item_tower, negatives
        # An optimizer knows only the variables that exist when it is built. If it is built in the
        # first step, the tower can wait too, which allows for a later `adapt` that sets its size.
        if not context.BUILDS_LATE or (IS_KERAS_3 and internals.is_loading()):
            towers.build(self._item_tower)
        if IS_KERAS_3:
            towers.build_when_loaded(self._item_tower)
        self._num_item_rows, own_padding_id = towers.first_table(self._item_tower)
        padding_id = _arguments.optional_id("padding_id", padding_id)
        self._padding_id = own_padding_id if padding_id is None else padding_id
        self._cross_replica, self._sampler = bool(cross_replica), None
        if negatives != "batch":
            if frequency is None and not isinstance(catalogue, ItemFrequency):
                catalogue = ItemFrequency._of_catalogue(catalogue, f"{self.name}_catalogue")
            self._sampler = MixedNegatives(
                catalogue if frequency is None else frequency,
                num_uniform,
                seed,
                mode=negatives,
                catalogue=catalogue,
                cross_replica=cross_replica,
                name=f"{self.name}_sampler",
                dtype=self.dtype,
            )
        variables.list_weights(self, internals.layers_of(self))

    @property
    def variables(self) -> list[Any]:
        if IS_KERAS_3 and _callers.is_state_tree():
            # A state tree skips what is not built, and finds weights by their first call's path.
            with keras.name_scope(self.name):
                towers.build(self._item_tower, by_layer=False)
        return super().variables

    @xp.plain_python
    def call(
        self,
        query_embeddings: Array,
        item_ids: Array,
        sample_weight: Array | None = None,
        exclude_ids: Array | None = None,
        training: bool | None = None,
        negative_ids: Array | None = None,
    ) -> Array:
        """Returns the loss, and updates `loss_metrics`. Unreduced, it is shaped like `item_ids`.

        Args:
            query_embeddings: [B, D] or [B, H, D] for [B] ids. [B, T, D] for a sequence of [B, T]
                ids. [B, D] for [B, P] ids, dense or ragged: several positives for each query, none
                of which is then among its negatives. A sequence's Keras mask marks padding.
            item_ids: The positives, as integers or strings.
            sample_weight: [B], or shaped like `item_ids`.
            exclude_ids: [B, L], dense or ragged: items that are never negatives for this query or
                sequence, such as its user's history.
            training: Passed on to the tower. Needed with a `StreamingFrequency`.
            negative_ids: [B, K]: further negatives for this query or sequence, such as mined ones.
                They get no correction. `padding_id` marks a slot without one.
        """
        checks = Checks()
        frequency, sampler, tower = self._frequency, self._sampler, self._item_tower
        if frequency is not None:
            frequency._require_uncounted(self._padding_id)
        mask = internals.keras_mask(query_embeddings)
        arguments = ItemArguments(
            query_embeddings, item_ids, sample_weight, exclude_ids, negative_ids, mask
        )
        given = CheckedItems(checks, arguments, self._padding_id, self._temperature)
        mode = TrainingMode(training, base.is_training(self, training, given.queries))
        if sampler is None:
            draws, estimate = draw(given), in_batch_estimator(frequency, "item_ids", mode)
        else:
            sample = functools.partial(sampler._draw, "item_ids", training, checks.verdict)
            draws = draw(given, sample)
            estimate = functools.partial(sampler._probabilities, "item_ids", mode, draws.uniform)

        def run_tower(ids: Array, is_counted: Array | None) -> Array:
            with spare_rows.left_out(tower, is_counted, training):
                return towers.run_for(self, tower, ids, training)

        embedder = Embedder(run_tower, spare_rows.needs_rows(tower), self._num_item_rows)
        batch = correct(checks, embed(checks, given, draws, embedder), draws.item_ids, estimate)
        value = self._evaluate(batch, run.pool_of(batch, self._options.cross_replica))
        return given.shaped_like_ids(value) if self._loss.reduction == "none" else value

    def get_config(self) -> dict[str, Any]:
        sampler = {} if self._sampler is None else self._sampler.get_config()
        return {
            **super().get_config(),
            **{name: sampler.get(name) for name in ("num_uniform", "catalogue", "seed")},
            "item_tower": base.serialize(self._item_tower),
            **self._settings("negatives", "cross_replica", "padding_id"),
        }


def _check_source(
    negatives: str, frequency: Frequency | None, num_uniform: int | None, catalogue: object
) -> None:
    _arguments.one_of("negatives", negatives, ("batch", "mixed", "uniform", "all"))
    if (num_uniform is None) == (negatives in ("mixed", "uniform")):
        expected = "a positive integer" if num_uniform is None else "None"
        raise ValueError(
            f"`num_uniform` must be {expected} with negatives={negatives!r}, got {num_uniform!r}."
        )
    if negatives == "mixed" and frequency is None:
        raise ValueError(
            '`frequency` is None, but negatives="mixed" needs it for the batch\'s items.'
        )
    if negatives != "batch" and catalogue is None and not isinstance(frequency, ItemFrequency):
        raise ValueError(
            f"`catalogue` is None, but negatives={negatives!r} needs the ids to draw from, and "
            "only an ItemFrequency lists them."
        )
