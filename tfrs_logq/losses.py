"""Corrected sampled softmax losses. `docs/losses.md` derives them.

Below, `s_ij` is row i's score for column j, column i is its positive, `q_j` is the probability that
one draw gives column j's item, `S_i = sum_j exp(s_ij - log q_j)` over the kept negatives, `n_i` is
the number of negatives drawn, and `Z_i = S_i / n_i`.

Each loss works in four places:

- In `tasks.Retrieval` and in both layers, on the kernel.
- On `y_true` = the batch's item ids and `y_pred` = its queries and items stacked as [B, 2, D], as
  in `model.compile(loss=...)`. That runs on the kernel too, and drops accidental hits.
- On `y_true` = [B, C] labels and `y_pred` = logits, as in `tfrs.tasks.Retrieval(loss=...)`.
- Built with `frequency=`, on `y_true` = the batch's item ids and `y_pred` = its [B, B] scores. The
  loss then corrects the scores and drops accidental hits.
"""

import dataclasses
import re
from typing import Any, TypeVar

from tfrs_logq import _arguments
from tfrs_logq._checks import Checks, is_floating
from tfrs_logq._core import dense, reduction
from tfrs_logq._core.batch import Options, Pool
from tfrs_logq._core.formula import Formula, Rows
from tfrs_logq._frameworks import Array, replicas, variables, xp
from tfrs_logq._frequency.base import TrainingMode, in_batch_estimator
from tfrs_logq._inputs import check_targets, numbers, run
from tfrs_logq._inputs.check_embeddings import check_embeddings
from tfrs_logq._inputs.correct import Estimator, correct
from tfrs_logq._keras import base, internals, platform
from tfrs_logq._keras import temperature as temperatures
from tfrs_logq._keras.platform import keras
from tfrs_logq.frequency import ItemFrequency

__all__ = ["BilateralSoftmax", "LogQSoftmax", "NoPositiveSoftmax", "RefinedSoftmax", "RowLoss"]

Subclass = TypeVar("Subclass", bound="RowLoss")


@dataclasses.dataclass
class _CompileSettings:
    """Holds a loss's table and temperature where Keras's weight files do not find them.

    A weight file stores a layer once, under the first owner that it finds. A model that also owns
    the table must get it back when it is loaded without this loss.
    """

    frequency: ItemFrequency | None
    temperature: Array | None


class RowLoss(keras.losses.Loss):
    """A loss that is a formula on four numbers per row. Subclass it and define `row_loss`.

    Args:
        frequency: An `ItemFrequency`, for `model.compile`. `y_true` is then the item ids.
        reduction: Any Keras reduction. The default is the sum, as in TFRS.
        name: The loss's name.
        temperature: Divides the scores, for `model.compile`. A positive number or a variable.

    >>> class Distance(RowLoss):
    ...     def row_loss(self, rows):
    ...         return abs(1 + rows.log_sum - rows.log_count - rows.positive)
    >>> float(Distance()([[1, 0, 0]], [[0.25, 0.0, 0.0]]))
    0.75
    """

    def __init__(
        self,
        *,
        frequency: ItemFrequency | None = None,
        reduction: str | None = "sum",
        name: str | None = None,
        temperature: Array | None = None,
    ) -> None:
        platform.require_known_backend(self)
        kind = type(self)
        if kind.row_loss is RowLoss.row_loss:
            raise TypeError(f"{kind.__name__} must define `row_loss(self, rows)`.")
        words = re.split(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", kind.__name__)
        snake_case = "_".join(words).strip("_").lower()
        super().__init__(reduction=reduction or "none", name=name or snake_case)
        if frequency is not None and not isinstance(frequency, ItemFrequency):
            raise ValueError(
                f"`frequency` must be an ItemFrequency, got {frequency!r}. A loss is not told "
                "whether it is training, so give a StreamingFrequency to `layers.RetrievalLoss` "
                "or `tasks.Retrieval`."
            )
        self._held = _CompileSettings(frequency, temperatures.checked(temperature))
        self._is_loaded = False

    def row_loss(self, rows: Rows) -> Array:
        """The [B] losses. Entry i may depend only on entry i of each of these [B] tensors:

        `rows.positive` is `s_ii`, `rows.log_sum` is `log S_i`, `rows.log_q` is the positive's
        `log q`, and `rows.log_count` is `log n_i`. No row is empty. A step may call it repeatedly.
        """
        raise NotImplementedError

    def _formula(self) -> Formula:
        """This loss as the core sees it."""
        formula = Formula(self.row_loss, **self._properties())
        if getattr(self.row_loss, "__module__", None) == __name__:
            return formula
        # A subclass has overridden `row_loss`, so the derivative that we know may not be its own.
        return dataclasses.replace(formula, row_loss=self._checked, is_linear=False, midpoint=None)

    def _checked(self, rows: Rows) -> Array:
        """Calls `row_loss` and checks its shape, since another would broadcast to a wrong loss."""
        result = self.row_loss(rows)
        start = (
            f"{type(self).__name__}.row_loss must return a float for each row, of shape [B], got "
        )
        if not xp.is_array(result) or not is_floating(result):
            raise ValueError(f"{start}{getattr(result, 'dtype', result)!r}.")
        if xp.shape(result) is not None and xp.rank(result) != 1:
            raise ValueError(f"{start}shape {xp.shape(result)}.")
        result = xp.cast(xp.ensure_shape(result, [None]), xp.dtype(rows.positive))
        checks, sizes = Checks(), (xp.size(result), xp.size(rows.positive))
        checks.require(xp.equal(*sizes), start + "[{}] for {} rows.", *sizes)
        return checks.or_nan(result)

    def _properties(self) -> dict[str, Any]:
        """The fields of `Formula` that the core may assume. The built-in losses override it."""
        return {}

    def _variables(self) -> list[Array]:
        """The variables among this loss's attributes, for the layer that uses it to track."""
        attributes = (value for _, value in sorted(vars(self).items()))
        lists = (value if isinstance(value, list | tuple) else [value] for value in attributes)
        parts = [variables.adopted(part) for parts in lists for part in parts]
        for part in parts:
            temperatures.require_trainable(f"An attribute of {type(self).__name__}", part)
        return list(filter(temperatures.is_variable, parts))

    def _require_trained(self, y_pred: Array) -> None:
        """Keras does not look into a compiled loss, so only the model can own its temperature."""
        is_trainable = getattr(self._held.temperature, "trainable", False)
        if self._is_loaded and is_trainable and base.is_training(self, None, y_pred):
            raise ValueError(
                f"This {type(self).__name__} was loaded, so it has only a copy of its trainable "
                "`temperature`, which `fit` would never train. Compile again, with a loss that has "
                "the model's own variable."
            )

    def _estimator(self, y_pred: Array) -> Estimator | None:
        mode = TrainingMode(None, base.is_training(self, None, y_pred))
        return in_batch_estimator(self._held.frequency, "y_true", mode)

    def _require_plain(self) -> None:
        """Raises if a task or a layer, which use `row_loss` alone, would skip part of this loss."""
        for name, value in vars(self._held).items():
            if value is not None:
                raise ValueError(
                    f"`loss` was built with `{name}=`, which is the form for `model.compile`. "
                    f"Here, pass `{name}=` to the task or layer."
                )
        kind = type(self)
        if (kind.call, kind.__call__) != (RowLoss.call, RowLoss.__call__):
            raise ValueError(
                f"`loss` is a {kind.__name__}, which overrides `call` or `__call__`, but the "
                "kernel runs neither. Override `row_loss`, or subclass `keras.losses.Loss`."
            )

    @xp.plain_python
    def __call__(self, y_true: Array, y_pred: Array, sample_weight: Array | None = None) -> Array:
        # Keras 3's own `__call__` casts `y_true` to float32, which merges ids above 2**24.
        mask = internals.keras_mask(y_pred)
        self._require_trained(y_pred)
        with xp.beside(y_pred):
            if type(self).call is RowLoss.call and len(xp.shape(xp.asarray(y_pred)) or ()) == 3:
                value = self._on_embeddings(y_true, y_pred, sample_weight, mask, self.reduction)
            else:
                value = self._reduced(self.call(y_true, y_pred), sample_weight, mask)
        is_mean = self.reduction not in ("none", "sum")
        if is_mean and internals.compile_divides_by_replicas(self):
            return value * replicas.count()
        return value

    @xp.plain_python
    def call(self, y_true: Array, y_pred: Array) -> Array:
        """The [B] row losses."""
        y_pred, formula = check_targets.predictions(y_pred), self._formula()
        if xp.rank(y_pred) == 3:
            return self._on_embeddings(y_true, y_pred, None, None, "none")
        temperature, estimate = self._held.temperature, self._estimator(y_pred)
        given = check_targets.labelled(y_true, y_pred, temperature, estimate, formula)
        return dense.row_losses(formula, given)

    def _reduced(self, losses: Array, sample_weight: Array | None, mask: Array | None) -> Array:
        checks, sizes = Checks(), (xp.size(losses), xp.dtype(losses))
        weights = numbers.row_weights(checks, sample_weight, *sizes)
        counts = None if mask is None else numbers.row_weights(checks, mask, *sizes)
        reduce = reduction.of(self.reduction, checks.or_nan(weights), counts, replicas.divisor)
        return reduce(losses)

    def _on_embeddings(
        self, y_true: Array, y_pred: Array, sample_weight: Array, mask: Array, kind: str
    ) -> Array:
        embeddings = check_targets.predictions(y_pred)
        arguments = check_targets.stacked(y_true, embeddings, sample_weight, mask)
        checks, options, estimate = Checks(), Options(), self._estimator(y_pred)
        checked = check_embeddings(
            checks, arguments, options, self._held.temperature, bool(estimate)
        )
        batch = correct(checks, checked.batch, checked.item_ids, estimate)
        return run.losses(self._formula(), batch, Pool.of(batch), options, kind).value

    def get_config(self) -> dict[str, Any]:
        frequency = base.serialize(self._held.frequency)
        config = {"name": self.name, "reduction": self.reduction, "frequency": frequency}
        if self._held.temperature is not None:
            config["temperature"] = temperatures.to_config(self._held.temperature)
        return config

    @classmethod
    def from_config(cls: type[Subclass], config: dict[str, Any]) -> Subclass:
        arguments = {**config, "frequency": base.deserialize(config.get("frequency"))}
        if isinstance(config.get("temperature"), dict):
            arguments["temperature"] = temperatures.from_config(config["temperature"])
        loss = cls(**arguments)
        loss._is_loaded = True
        return loss


@base.registered
class LogQSoftmax(RowLoss):
    """`log(1 + S_i * q_i / exp(s_ii))`: the standard logQ correction (Yi et al. 2019).

    The positive is corrected like the negatives. It equals TFRS's own loss, and also works in that
    task. The arguments are those of `RowLoss`.

    >>> round(float(LogQSoftmax()([[1, 0]], [[0.0, 0.0]])), 4)
    0.6931
    """

    def row_loss(self, rows: Rows) -> Array:
        return xp.softplus(rows.log_sum + rows.log_q - rows.positive)

    def _properties(self) -> dict[str, Any]:
        return {"midpoint": lambda rows: rows.positive - rows.log_q}


@base.registered
class NoPositiveSoftmax(RowLoss):
    """`log Z_i - s_ii`: the positive was not sampled, so it stays out of the denominator.

    The value can be negative. TFRS's own task subtracts `log q` from the positive too, which shifts
    this loss's value but not its gradients. The arguments are those of `RowLoss`.

    >>> float(NoPositiveSoftmax()([[1, 0, 0]], [[2.0, 0.0, 0.0]]))
    -2.0
    """

    def row_loss(self, rows: Rows) -> Array:
        return rows.log_sum - rows.log_count - rows.positive

    def _properties(self) -> dict[str, Any]:
        return {"is_linear": True}


@base.registered
class RefinedSoftmax(RowLoss):
    """`log(1 + Z_i / exp(s_ii))`: the positive counted exactly, and the rest estimated.

    Its value estimates the full softmax's cross-entropy ("Correcting the LogQ Correction", arXiv
    2507.09331). It always drops accidental hits, so our task needs `candidate_ids`. It is not right
    in TFRS's own task with q, which corrects the positive too: use `tasks.Retrieval`. The arguments
    are those of `RowLoss`.

    >>> round(float(RefinedSoftmax()([[1, 0, 0]], [[0.0, 0.0, 0.0]])), 4)
    0.6931
    """

    def row_loss(self, rows: Rows) -> Array:
        return xp.softplus(rows.log_sum - rows.log_count - rows.positive)

    def _properties(self) -> dict[str, Any]:
        return {"always_drops_hits": True, "midpoint": lambda rows: rows.positive + rows.log_count}


@base.registered
class BilateralSoftmax(RowLoss):
    """Bilateral softmax (Wu et al. 2024, arXiv 2312.12882), with the logQ correction.

    `-t1 * log mean_k exp(s_ik / t1) + w * t2 * log((1 / n_i) * sum_j exp(s_ij / t2 - log q_j))`,
    where k runs over the positives of row i's query: the rows with its `query_ids` value, or the
    ones in a multi-hot `y_true`. **With one positive per query, `t1` has no effect**; see
    `sampling.group_by_query`. It is in general not right in TFRS's own task with q, which subtracts
    `log q` before these temperatures apply: use `tasks.Retrieval`.

    Args:
        positive_temperature: `t1`. A small one discounts positives that score low.
        negative_temperature: `t2`. A small one concentrates on the negatives that score high.
        negative_weight: `w`. Other than 1, it needs bounded scores, such as cosines. Tune it on
            validation data: training collapses not far beyond the best value.
        **kwargs: The arguments of `RowLoss`.

    >>> float(BilateralSoftmax(negative_weight=2.0)([[1, 1, 0]], [[3.0, 3.0, 1.0]]))
    -1.0
    """

    def __init__(
        self,
        positive_temperature: float = 1.0,
        negative_temperature: float = 1.0,
        negative_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._t1 = _arguments.positive_number("positive_temperature", positive_temperature)
        self._t2 = _arguments.positive_number("negative_temperature", negative_temperature)
        self._w = _arguments.positive_number("negative_weight", negative_weight)

    def row_loss(self, rows: Rows) -> Array:
        # Here `positive` is the soft mean under t1, and `log_sum` is over the scores divided by t2.
        return self._w * self._t2 * (rows.log_sum - rows.log_count) - rows.positive

    def _properties(self) -> dict[str, Any]:
        both = {"positive_temperature": self._t1, "negative_temperature": self._t2}
        return {**both, "is_linear": True}

    def get_config(self) -> dict[str, Any]:
        own = {"positive_temperature": self._t1, "negative_temperature": self._t2}
        return {**super().get_config(), **own, "negative_weight": self._w}
