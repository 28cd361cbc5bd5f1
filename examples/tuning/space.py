"""Where a search looks, and where it starts."""

from dataclasses import dataclass, replace

import optuna

from tuning.methods import PLAIN_MEAN, Method, Settings

STOCK_NEGATIVES = ("batch", "mixed")


@dataclass(frozen=True)
class Space:
    width: tuple[int, ...] = (16, 32, 64, 128)
    temperature: tuple[float, float] = (0.05, 1.0)
    learning_rate: tuple[float, float] = (0.003, 0.2)
    weight_decay: tuple[float, float] = (0.01, 3.0)
    # An epoch of one row per user is many times cheaper than one of a row per pair.
    epochs_by_pair: tuple[int, int] = (2, 30)
    epochs_by_user: tuple[int, int] = (5, 100)
    activity_power: tuple[float, float] = (-1.0, 0.0)
    negatives: tuple[str, ...] = ("batch", "mixed", "uniform", "all")
    exclude_history: tuple[bool, ...] = (False, True)
    positive_temperatures: tuple[float, ...] = (PLAIN_MEAN, 6.0, 3.0)
    # The dial is turned after training, so every trial gets the setting that suits it.
    popularity: tuple[float, ...] = tuple(step / 5 for step in range(-5, 11))

    def suggest(self, trial: optuna.trial.BaseTrial, method: Method) -> Settings:
        """The parameters have the names of `Method.named`."""
        negatives = STOCK_NEGATIVES if method.loss is None else self.negatives
        settings = Settings(
            width=trial.suggest_categorical("width", self.width),
            temperature=trial.suggest_float("temperature", *self.temperature, log=True),
            learning_rate=trial.suggest_float("learning_rate", *self.learning_rate, log=True),
            weight_decay=trial.suggest_float("weight_decay", *self.weight_decay, log=True),
            negatives=trial.suggest_categorical("negatives", negatives),
            exclude_history=trial.suggest_categorical("exclude_history", self.exclude_history),
            activity_power=trial.suggest_float("activity_power", *self.activity_power),
        )
        by_user = method.has_row_per_user(settings)
        epochs = self.epochs_by_user if by_user else self.epochs_by_pair
        settings = replace(settings, epochs=trial.suggest_int("epochs", *epochs, log=True))
        if method.knob is not None:
            settings = replace(settings, knob=trial.suggest_float(*method.knob, log=True))
        if method.pools_positives and by_user:
            chosen = trial.suggest_categorical("positive_temperature", self.positive_temperatures)
            settings = replace(settings, positive_temperature=chosen)
        return settings


def usual_starts(method: Method, num_items: int) -> list[Settings]:
    """The first trials on a log that nothing is known about, the quickest first.

    Their widths differ, because the sampler is slow to leave a category that all trials share.
    """
    plain = Settings(epochs=6, knob=1.05)
    if method.loss is None:
        return [plain, replace(plain, width=64, temperature=0.4, exclude_history=True)]
    by_user = replace(
        plain,
        width=64,
        learning_rate=0.03,
        weight_decay=0.5,
        epochs=15,
        negatives="all" if num_items <= 10_000 else "mixed",
        exclude_history=True,
        activity_power=-0.5,
    )
    return [plain, by_user, replace(by_user, width=128, temperature=0.25, knob=1.2)]
