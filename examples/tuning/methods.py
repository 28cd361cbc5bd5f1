"""The methods that compete, and the settings that a search chooses for them."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple

import tensorflow as tf

from tfrs_logq import losses

# At this positive temperature, all of a user's positives weigh about the same.
PLAIN_MEAN = 100.0


@dataclass(frozen=True)
class Settings:
    width: int = 32
    temperature: float = 0.2
    learning_rate: float = 0.02
    # Cosine scores ignore norms, but growing norms would make each step turn a vector less.
    weight_decay: float = 0.1
    epochs: int = 10
    negatives: str = "batch"
    exclude_history: bool = False
    # A row's weight is its user's number of rows to this power. The metrics weigh users alike.
    activity_power: float = 0.0
    # The value of the method's `Knob`, if it has one.
    knob: float = 1.0
    positive_temperature: float = PLAIN_MEAN


class Knob(NamedTuple):
    """A loss's own parameter, and the range in which to search it."""

    name: str
    low: float
    high: float


@dataclass(frozen=True)
class Method:
    name: str
    # Takes the knob, as a variable, and the positive temperature. None is the stock task.
    loss: Callable[[tf.Variable, float], losses.RowLoss] | None = None
    knob: Knob | None = None
    pools_positives: bool = False
    passes_q: bool = True

    def has_row_per_user(self, settings: Settings) -> bool:
        """A user's row holds all their items, so it excludes them, and is scored only once."""
        return settings.exclude_history and self.loss is not None

    def named(self, settings: Settings) -> dict[str, float | str]:
        """The settings that act on this method, under their public names."""
        values = asdict(settings)
        knob = values.pop("knob")
        if not (self.pools_positives and self.has_row_per_user(settings)):
            del values["positive_temperature"]
        return values if self.knob is None else {**values, self.knob.name: knob}


def describe(named: Mapping[str, float | str]) -> str:
    return ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in named.items()
    )


class TunableBilateral(losses.BilateralSoftmax):
    """Reads its negative weight from a variable, so that a new value needs no new trace."""

    def __init__(self, negative_weight: tf.Variable, positive_temperature: float) -> None:
        super().__init__(positive_temperature)
        self.weight = negative_weight

    def row_loss(self, rows: losses.Rows) -> tf.Tensor:
        log_sum, log_count = self.weight * rows.log_sum, self.weight * rows.log_count
        return super().row_loss(rows._replace(log_sum=log_sum, log_count=log_count))


METHODS = (
    Method("stock TFRS", passes_q=False),
    Method("stock TFRS, q by hand"),
    Method("LogQSoftmax", lambda *_: losses.LogQSoftmax()),
    Method("NoPositiveSoftmax", lambda *_: losses.NoPositiveSoftmax()),
    Method("RefinedSoftmax", lambda *_: losses.RefinedSoftmax()),
    Method("BilateralSoftmax", TunableBilateral, Knob("negative_weight", 0.8, 1.5), True),
)
BY_NAME = {method.name: method for method in METHODS}
