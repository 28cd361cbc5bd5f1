"""The config of a loss layer, which the task and `TwoTower` save as part of their own."""

from typing import Any

from tfrs_logq._keras import base
from tfrs_logq._keras import temperature as temperatures

_OBJECTS = {"loss", "frequency", "item_tower", "catalogue"}


def deserialized(config: dict[str, Any]) -> dict[str, Any]:
    """A config's entries as arguments for the constructor."""
    arguments = {
        name: base.deserialize(value) if name in _OBJECTS else value
        for name, value in config.items()
    }
    for name in {"loss_metrics", "batch_metrics"} & config.keys():
        arguments[name] = [base.deserialize(metric) for metric in config[name]]
    return arguments | {"temperature": temperatures.from_config(config.get("temperature"))}
