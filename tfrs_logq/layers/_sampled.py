"""Ids in, loss out."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfrs_logq import _arguments, losses
from tfrs_logq._core.batch import Options
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._inputs import items
from tfrs_logq._inputs import pool as pools
from tfrs_logq._inputs.tower import Tower
from tfrs_logq._keras import base, internals, towers
from tfrs_logq._keras import temperature as temperatures
from tfrs_logq._keras.platform import IS_KERAS_3, keras
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.frequency._base import Frequency
from tfrs_logq.layers._head import Head, revived
from tfrs_logq.sampling import MixedNegatives

_NEGATIVES = ("batch", "mixed", "uniform", "all")


@base.registered
class SampledSoftmax(Head):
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
        padding_id: Entries of `item_ids` with this id make no row. The default is 0 if the tower
            gives its ids to an `Embedding(mask_zero=True)`.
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
        _check_source(
            _arguments.one_of("negatives", negatives, _NEGATIVES), frequency, num_uniform, catalogue
        )
        options = Options(
            in_batch_negatives=negatives in ("batch", "mixed"),
            # Each replica has the whole catalogue, which gathering would count once for each.
            cross_replica=_arguments.flag("cross_replica", cross_replica) and negatives != "all",
        )
        super().__init__(
            loss,
            loss_metrics=loss_metrics,
            temperature=temperature,
            frequency=frequency,
            options=options,
            **kwargs,
        )
        self._item_tower, self._negatives = item_tower, negatives
        self._padding_id = _arguments.optional_id("padding_id", padding_id)
        if padding_id is None and towers.masks_zero(item_tower):
            self._padding_id = 0
        # An optimizer is built for the variables that there are. On TensorFlow it waits for the
        # first step, and so can a tower whose size depends on a later `adapt`.
        if xp.NAME != "tensorflow" or (IS_KERAS_3 and internals.is_loading()):
            towers.build(self._item_tower)
        self._cross_replica, self._sampler = bool(cross_replica), None
        if negatives != "batch":
            if frequency is None and not isinstance(catalogue, ItemFrequency):
                catalogue = ItemFrequency.of_catalogue(catalogue, f"{self.name}_catalogue")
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
        mask = internals.keras_mask(query_embeddings)
        arguments = items.Arguments(
            query_embeddings, item_ids, sample_weight, exclude_ids, negative_ids, mask
        )
        batch, shaped_like_ids = items.read(arguments, self._source(training), self._temperature)
        value = self._evaluate(batch, pools.gathered(batch, self._options.cross_replica))
        return shaped_like_ids(value) if self._loss.reduction == "none" else value

    def _source(self, training: bool | None) -> items.Source:
        name, frequency, sampler = "item_ids", self._frequency, self._sampler
        if frequency is not None and self._options.in_batch_negatives:
            frequency.warn_if_flat()
            frequency.warn_if_counted(self._padding_id)

        def draw(ids: Array, verdict: Array | None) -> tuple[Array, Callable[[Array], Array]]:
            if sampler is not None:
                drawn = sampler._draw(name, ids, training, verdict)
                return drawn[0], functools.partial(sampler._probabilities, name, drawn, training)
            if frequency is not None:
                return ids, functools.partial(frequency._estimate, name, ids, training)
            return ids, lambda _: xp.full([xp.size(ids)], 1, "float32")

        def embed(ids: Array, is_any_real: Array | None) -> Array:
            if is_any_real is None:
                return towers.run(tower, ids, training)
            with towers.learning_only_if(is_any_real, tower, training):
                return towers.run(tower, ids, training)

        tower = self._item_tower
        return items.Source(draw, Tower(embed, towers.needs_rows(tower), self._padding_id))

    def _counts(self, item_ids: np.ndarray) -> np.ndarray:
        """For the popularity dial."""
        if self._frequency is None:
            raise ValueError("`popularity` needs `counts` where `frequency` is None, got None.")
        return self._frequency._counts_of("catalogue", item_ids)

    def _temperature_now(self) -> float:
        return 1.0 if self._temperature is None else temperatures.number(self._temperature)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Keras calls this before it loads the tower, which needs its variables by then."""
        if IS_KERAS_3:
            towers.build(self._item_tower)
        super().load_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        sampler = {} if self._sampler is None else self._sampler.get_config()
        return {
            **super().get_config(),
            **{name: sampler.get(name) for name in ("num_uniform", "catalogue", "seed")},
            "item_tower": base.serialize(self._item_tower),
            "negatives": self._negatives,
            "cross_replica": self._cross_replica,
            "padding_id": self._padding_id,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SampledSoftmax":
        return cls(**arguments_of(config))


def arguments_of(config: dict[str, Any]) -> dict[str, Any]:
    layers = {name: base.deserialize(config[name]) for name in ("item_tower", "catalogue")}
    return {**revived(config), **layers}


def _check_source(
    negatives: str, frequency: Frequency | None, num_uniform: int | None, catalogue: object
) -> None:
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
