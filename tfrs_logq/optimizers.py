"""An optimizer whose step costs the same however many rows an `IdEmbedding` has."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfrs_logq import _arguments
from tfrs_logq._core import lazy_rows
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._frameworks.common.tables import Gradient, Weight
from tfrs_logq._keras import base, internals, platform, table_state, tables
from tfrs_logq._keras.platform import keras
from tfrs_logq._keras.tables import framework

__all__ = ["LazyAdam"]

_WHOLE_TABLE = "it would touch every row of a table in each step. Use `keras.optimizers.Adam`"
_REFUSED = {
    "use_ema": _WHOLE_TABLE,
    "gradient_accumulation_steps": f"{_WHOLE_TABLE}, or a larger batch",
    "amsgrad": "it has no row-wise form here. Use `keras.optimizers.Adam`",
    "adaptive_epsilon": "only Keras 2's Adam has it",
    "loss_scale_factor": "Keras can't unscale sparse gradients by it. Use a `LossScaleOptimizer`",
}
# The largest share of a weight that one step may take.
_MOST_DECAY = 0.05
_CONVERT_DECAY = (
    "Since version 0.3.0, `weight_decay` counts for every step, as in Adam, and not for each read "
    "of a row. Multiply the old value by the share of a table's rows that one batch reads."
)


class _Step(NamedTuple):
    number: Array  # counted from 1
    rate: Array  # with the second moment's bias corrected
    decay_share: Array | None  # of a weight that this step takes


@base.registered
class LazyAdam(keras.optimizers.Adam, tables.Lazy):
    """Adam that touches an `IdEmbedding` only in the rows that have a gradient.

    It takes Adam's settings. When a row is next read, it makes up for the steps in between: its
    second moment fades, and it is decayed. A row has one second moment and no first, so the state
    is 4 numbers for each row. `docs/scale.md` has the rule. Every other weight, a plain `Embedding`
    too, is updated as by Adam.

    Args:
        learning_rate: A number or a schedule.
        beta_1: The share of the gradient's running mean that each step keeps. A table has none.
        beta_2: The same for the running mean of its square.
        epsilon: Added to the root of the latter.
        weight_decay: As in Adam, each step takes `learning_rate * weight_decay` of a weight. That
            product may be at most 0.05.
        **kwargs: `name`, and one of `clipnorm`, `global_clipnorm` and `clipvalue`. An option that
            would touch a whole table, such as `use_ema`, raises.

    >>> from tfrs_logq.layers import IdEmbedding
    >>> table = IdEmbedding(3, 1, embeddings_initializer="zeros")
    >>> model = keras.Sequential([keras.Input((), dtype="int32"), table])
    >>> model.compile(LazyAdam(0.1), "mse")
    >>> for row in (0, 2):
    ...     _ = model.train_on_batch(xp.asarray([row]), xp.asarray([[1.0]]))
    >>> [round(float(x), 3) for x in table.get_weights()[0][:, 0]]
    [0.1, 0.0, 0.141]
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> None:
        platform.require_known_backend(self)
        _refuse_options(kwargs)
        if not platform.IS_KERAS_3:
            # On a GPU, Keras 2 would compile the update anew for each number of rows.
            kwargs = {"name": "LazyAdam", **kwargs, "jit_compile": False}
        super().__init__(
            learning_rate,
            beta_1=beta_1 and _arguments.fraction("beta_1", beta_1),
            beta_2=beta_2 and _arguments.fraction("beta_2", beta_2),
            epsilon=_arguments.positive_number("epsilon", epsilon),
            weight_decay=weight_decay and _arguments.positive_number("weight_decay", weight_decay),
            **kwargs,
        )
        self._decay_is_per_read = False
        _require_mild_decay(learning_rate, weight_decay)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "learning_rate":
            _require_mild_decay(value, self.weight_decay)
        super().__setattr__(name, value)

    def build(self, var_list: Sequence[Weight]) -> None:
        # Keras 2 calls this in every step.
        if hasattr(self, "_table_places"):
            return
        _refuse_options(vars(self))
        for weight in filter(tables.is_table, var_list):
            if weight.constraint is not None:
                raise ValueError(f"LazyAdam takes no constraint on an IdEmbedding: {_WHOLE_TABLE}.")
        internals.build_adam(self, var_list, self._add_slots)
        self._table_places = frozenset(i for i, x in enumerate(var_list) if tables.is_table(x))

    def _add_slots(self, weight: Weight) -> Sequence[Weight]:
        if tables.is_table(weight):
            return table_state.add(self, weight)
        names = ("momentum", "velocity") if platform.IS_KERAS_3 else ("m", "v")
        return [self.add_variable_from_reference(weight, name) for name in names]

    @xp.plain_python
    def update_step(self, gradient: Gradient, variable: Weight, learning_rate: Any = None) -> None:
        place = internals.index_in(self, variable)
        is_table, slots = place in self._table_places, internals.adam_moments(self, place)
        rows, gradient = framework.summed(gradient if is_table else framework.dense(gradient))
        with xp.beside(gradient):
            dtype = xp.dtype(xp.asarray(slots[1]))
            rate = self.learning_rate if learning_rate is None else learning_rate
            given = gradient, rate, self.iterations
            gradient, rate, done = (xp.cast(xp.asarray(x), dtype) for x in given)
            share = rate * self.weight_decay if internals.is_decayed(self, variable) else None
            step = _Step(done + 1, rate * (1 - self.beta_2 ** (done + 1)) ** 0.5, share)
            if is_table:
                self._update_table(variable, slots, rows, gradient, step)
            else:
                self._update_whole(variable, slots, gradient, step)

    def _update_table(
        self, table: Weight, slots: Sequence[Weight], rows: Array, gradient: Array, step: _Step
    ) -> None:
        """`rows` is None for a dense gradient."""
        state, log_decay = slots[0], xp.asarray(slots[1])
        if step.decay_share is not None:
            log_decay = lazy_rows.decayed_further(log_decay, step.decay_share)
            framework.put(slots[1], None, log_decay)
        old_rows, old_state = (
            xp.asarray(x) if rows is None else framework.take(x, rows) for x in (table, state)
        )
        rule = lazy_rows.Step(step.number, step.rate, log_decay, self.beta_2, self.epsilon)
        new_rows, new_state = lazy_rows.updated(old_rows, old_state, gradient, rule)
        framework.put(table, rows, new_rows)
        framework.put(state, rows, new_state)

    def _update_whole(
        self, weight: Weight, slots: Sequence[Weight], gradient: Array, step: _Step
    ) -> None:
        """Ordinary Adam. Keras's own formula would round float64, and is slower on PyTorch."""
        m, v = map(xp.asarray, slots)
        to_m = (gradient - m) * (1 - self.beta_1)
        to_v = (gradient * gradient - v) * (1 - self.beta_2)
        direction = (m + to_m) / (framework.sqrt(v + to_v) + self.epsilon)
        to_weight = direction * (-step.rate / (1 - self.beta_1**step.number))
        if step.decay_share is not None:
            to_weight = to_weight - xp.asarray(weight) * step.decay_share
        for variable, change in zip((weight, *slots), (to_weight, to_m, to_v), strict=True):
            framework.add(variable, change)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Keras's own would refuse the moments of version 0.2.0, which the variables can take."""
        if not hasattr(self, "_table_places") or len(weights) != len(self.variables):
            return super().set_weights(weights)
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "decay_is_per_read": self._decay_is_per_read}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "LazyAdam":
        config = dict(config)
        # Version 0.2.0 did not write the first. The second is set late, so that any file opens.
        is_per_read, decay = config.pop("decay_is_per_read", True), config.pop("weight_decay", None)
        optimizer = super().from_config(config, custom_objects)
        optimizer.weight_decay, optimizer._decay_is_per_read = decay, bool(decay and is_per_read)
        return optimizer

    # Keras calls these three before `update_step`.

    def _apply_weight_decay(self, variables: Sequence[Weight]) -> None:
        """`update_step` applies the decay. This refuses an old one before any weight changes."""
        if self._decay_is_per_read and self._table_places:
            raise ValueError(
                f"This LazyAdam has `weight_decay={self.weight_decay}` from a config in the form "
                "of version 0.2.0. To train on, compile the model again with a new LazyAdam. "
                + _CONVERT_DECAY
            )

    def _deduplicate_sparse_grad(self, grads: Sequence[Gradient]) -> Sequence[Gradient]:
        """`update_step` adds up repeats, in a way that XLA compiles well."""
        return grads

    @xp.plain_python
    def _clip_gradients(self, grads: Sequence[Gradient]) -> Sequence[Gradient]:
        if not (self.clipnorm or self.global_clipnorm or self.clipvalue):
            return grads
        all_rows, values = zip(*map(framework.summed, grads), strict=True)
        clipped = super()._clip_gradients(list(values))
        return [
            values if rows is None else framework.sparse(rows, values, given)
            for rows, values, given in zip(all_rows, clipped, grads, strict=True)
        ]


def _refuse_options(options: Mapping[str, Any]) -> None:
    for name, reason in _REFUSED.items():
        if options.get(name):
            raise ValueError(f"LazyAdam takes no `{name}`, got {options[name]!r}: {reason}.")


def _require_mild_decay(rate: Any, weight_decay: float | None) -> None:
    """Compiled code can't raise, so a schedule is asked ahead, at each doubling of the step."""
    if not weight_decay:
        return
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        rates = [rate(step) for step in (0, *(2**power for power in range(24)))]
    else:
        rates = [rate() if callable(rate) else rate]
    highest = max(float(xp.to_numpy(xp.asarray(each))) for each in rates)
    # A rate in float32 may be a little more than what was written.
    if round(share := highest * weight_decay, 7) > _MOST_DECAY:
        raise ValueError(
            f"`learning_rate * weight_decay` must be at most {_MOST_DECAY}, got {highest:g} * "
            f"{weight_decay:g}, which would take {share:.1%} of a table in one step. "
            + _CONVERT_DECAY
        )
