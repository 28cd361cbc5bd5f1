"""An optimizer whose step costs the same however many rows an `IdEmbedding` has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrs_logq import _arguments
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._frameworks.protocol.tables import Gradient, Weight
from tfrs_logq._keras import base, internals, platform, tables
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


@base.registered
class LazyAdam(keras.optimizers.Adam, tables.Lazy):
    """Keras's Adam, except that an `IdEmbedding` changes only in the rows that have a gradient.

    A row's gradient is the sum over its repeats, over all calls of the layer and over all replicas.
    A row whose sum is zero keeps its value and its moments, and is not decayed. The bias correction
    uses the global step. Every other weight, a plain `Embedding` too, is updated as by Adam.

    Args:
        learning_rate: A number or a schedule.
        beta_1: The share of the gradient's running mean that each step keeps. A row keeps it until
            its next read, so try 0 where most rows are read rarely.
        beta_2: The same for the running mean of its square.
        epsilon: Added to the root of the latter.
        weight_decay: As in AdamW, a step also subtracts `learning_rate * weight_decay * weight`.
        **kwargs: `name`, and one of `clipnorm`, `global_clipnorm` and `clipvalue`. An option that
            would touch a whole table, such as `use_ema`, raises.

    >>> from tfrs_logq.layers import IdEmbedding
    >>> table = IdEmbedding(3, 1, embeddings_initializer="zeros")
    >>> model = keras.Sequential([keras.Input((), dtype="int32"), table])
    >>> model.compile(LazyAdam(0.1), "mse")
    >>> for row in (0, 2):
    ...     _ = model.train_on_batch(xp.asarray([row]), xp.asarray([[1.0]]))
    >>> [round(float(x), 3) for x in table.get_weights()[0][:, 0]]
    [0.1, 0.0, 0.074]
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

    def build(self, var_list: Sequence[Weight]) -> None:
        # Keras 2 calls this in every step.
        if hasattr(self, "_table_places"):
            return
        _refuse_options(vars(self))
        for weight in filter(tables.is_table, var_list):
            if weight.constraint is not None:
                raise ValueError(f"LazyAdam takes no constraint on an IdEmbedding: {_WHOLE_TABLE}.")
        super().build(var_list)
        self._table_places = frozenset(i for i, x in enumerate(var_list) if tables.is_table(x))
        tables.claim(list(var_list), self)
        internals.check_finite_on(lambda gradient: framework.summed(gradient)[1], self)

    @xp.plain_python
    def update_step(self, gradient: Gradient, variable: Weight, learning_rate: Any = None) -> None:
        place = internals.index_in(self, variable)
        is_table = place in self._table_places
        rows, gradient = framework.summed(gradient if is_table else framework.dense(gradient))
        weights = (variable, *internals.adam_moments(self, place))
        with xp.beside(gradient):
            held = (xp.asarray(x) if rows is None else framework.take(x, rows) for x in weights)
            rate = self.learning_rate if learning_rate is None else learning_rate
            decay = self.weight_decay if internals.is_decayed(self, variable) else None
            changes = self._changes(gradient, is_table, rate, decay, *held)
        for weight, change in zip(weights, changes, strict=True):
            framework.add(weight, rows, change)

    def _changes(
        self, gradient: Array, is_lazy: bool, rate: Any, decay: float | None, *held: Array
    ) -> list[Array]:
        """What Adam adds to a weight and to its two moments, which are `held`."""
        (weight, m, v), dtype = held, xp.dtype(held[1])
        gradient, rate, done = (
            xp.cast(xp.asarray(x), dtype) for x in (gradient, rate, self.iterations)
        )
        # 1 for a row that changes, and 0 for one that doesn't.
        moves = xp.sign(xp.expand_dims(xp.sum(abs(gradient), 1), 1)) if is_lazy else 1
        to_m = (gradient - m) * (moves * (1 - self.beta_1))
        to_v = (gradient * gradient - v) * (moves * (1 - self.beta_2))
        unbiasing = (1 - self.beta_2 ** (done + 1)) ** 0.5 / (1 - self.beta_1 ** (done + 1))
        direction = (m + to_m) / (framework.sqrt(v + to_v) + self.epsilon)
        to_weight = direction * (moves * -rate * unbiasing)
        return [to_weight - weight * (moves * rate * decay) if decay else to_weight, to_m, to_v]

    def save_own_variables(self, store: Any) -> None:
        tables.save({str(i): variable for i, variable in enumerate(self.variables)}, store)

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()) != len(self.variables):
            return super().load_own_variables(store)
        for i, variable in enumerate(self.variables):
            tables.load(variable, np.asarray(store[str(i)]))

    # Keras calls these three before `update_step`.

    def _apply_weight_decay(self, variables: Sequence[Weight]) -> None:
        """`update_step` decays the rows that it changes."""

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
