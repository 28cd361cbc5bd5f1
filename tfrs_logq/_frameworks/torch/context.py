"""Under PyTorch, each module has a mode and a device of its own."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from keras.layers import TorchModuleWrapper

from tfrs_logq._frameworks.records import Array


@contextlib.contextmanager
def running_tower(
    owner: Any, parts: list[Any], training: bool | None
) -> Iterator[Callable[[Array], Array]]:
    wrappers = [part for part in parts if isinstance(part, TorchModuleWrapper)]
    modes = [(module, module.training) for wrapper in wrappers for module in wrapper.modules()]
    try:
        for wrapper in wrappers:
            if training is not None and training != getattr(owner, "training", None):
                wrapper.train(training)
            # Keras's wrapper would call `train()` on its module unless `training` is False.
            vars(wrapper)["train"] = lambda mode=True: None
        device = _device_of(parts)
        yield lambda x: x if device is None or x.is_meta else x.to(device)
    finally:
        for wrapper in wrappers:
            vars(wrapper).pop("train", None)
        for module, mode in modes:
            vars(module)["training"] = mode


def _device_of(parts: list[Any]) -> torch.device | None:
    modules = (part.module for part in parts if isinstance(part, TorchModuleWrapper))
    return next((weight.device for module in modules for weight in module.parameters()), None)
