"""The base of `TwoTower` and its recommender: how they predict and save."""

import itertools
from typing import Any

from tfrs_logq import _files
from tfrs_logq._keras import base, internals, platform, vocabularies
from tfrs_logq._keras.platform import IS_KERAS_3, keras
from tfrs_logq._keras.specs import Nest, training
from tfrs_logq.models import _batches


class BaseModel(training.StepMixin, keras.Model):
    """A model that builds its own parts, and whose inputs Keras does not cast."""

    def __init__(self, *, dtype: Any = None, **kwargs: Any) -> None:
        platform.require_known_backend(self)
        super().__init__(dtype=base.full_precision(dtype), autocast=False, **kwargs)
        self.built = True
        self.supports_masking = True
        internals.pass_arguments_unchanged(self)

    def compute_mask(self, *args: Any, **kwargs: Any) -> None:
        """An output keeps the mask that its tower gave it, and gets no other."""

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "dtype": self.dtype, "trainable": self.trainable}

    def _predicted(self, x: Nest) -> Nest:
        return self(x)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Nest:
        """As in Keras, whose own empties the variables on JAX and waits for other processes."""
        batches = _batches.inputs(x, 1024 if batch_size is None else batch_size)
        shown = {"add_progbar": verbose != 0, "verbose": 1 if verbose == "auto" else verbose}
        hooks = keras.callbacks.CallbackList(callbacks, model=self, epochs=1, steps=steps, **shown)
        outputs = []
        hooks.on_predict_begin()
        for number, batch in enumerate(itertools.islice(batches, steps)):
            hooks.on_predict_batch_begin(number)
            outputs.append(_batches.on_host(self._predicted(batch)))
            hooks.on_predict_batch_end(number, {"outputs": outputs[-1]})
        hooks.on_predict_end()
        return _batches.joined(outputs)

    def predict_on_batch(self, x: Any) -> Nest:
        return _batches.on_host(self._predicted(x))

    def _size(self) -> int:
        optimizer = getattr(self, "optimizer", None)
        return _files.size_of([*self.weights, *(() if optimizer is None else optimizer.variables)])

    def save(self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any) -> None:
        """As in Keras. If it fails, an older file at `filepath` stays whole."""
        with vocabularies.saved_exactly(self):
            if not (overwrite and _files.is_replaceable(filepath)):
                return super().save(filepath, overwrite, *args, **kwargs)
            with _files.replacing(filepath, self._size()) as draft:
                if not IS_KERAS_3 or draft.suffix != ".keras" or args or kwargs:
                    return super().save(str(draft), True, *args, **kwargs)
                # Keras 3 would put the whole archive together in memory.
                super().save(draft.with_suffix(".parts"), zipped=False)
                _files.zip_folder(draft.with_suffix(".parts"), draft)

    def save_weights(
        self, filepath: Any, overwrite: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        """As in Keras. If it fails, an older `.h5` file at `filepath` stays whole."""
        is_one_file = str(filepath).endswith(".h5") and not (args or kwargs.get("max_shard_size"))
        if not (overwrite and is_one_file and _files.is_replaceable(filepath)):
            return super().save_weights(filepath, overwrite, *args, **kwargs)
        with _files.replacing(filepath, self._size()) as draft:
            return super().save_weights(str(draft), **kwargs)
