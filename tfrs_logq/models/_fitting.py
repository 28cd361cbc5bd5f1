"""What `TwoTower` does with its data before Keras's `fit` or `evaluate` gets it."""

import contextlib
import inspect
import math
from collections.abc import Iterator
from typing import Any

from tfrs_logq._frameworks import xp
from tfrs_logq._keras import tables
from tfrs_logq._keras.specs import Nest
from tfrs_logq.frequency import ItemFrequency
from tfrs_logq.models import _batches, _counts, _data
from tfrs_logq.models._seen import Seen, describe
from tfrs_logq.models._trainer import RowLossModel

_SAMPLE_SIZE = 1024
# Each takes what `x` is.
_AUTO_NEEDS = (
    '`frequency="auto"` counts the items before the first step, but `x` is {}. Give TwoTower a '
    "`frequency.ItemFrequency` of your training rows, or a `frequency.StreamingFrequency`, which "
    "counts as it trains."
)
_ADAPT_NEEDS = "`adapt` reads all of `x`, which is {}. Pass arrays, or a dataset that has an end."


class Fitting(RowLossModel):
    """Converts and checks the data, builds the towers for it, and counts its items."""

    _seen: Seen
    _counts_itself: bool

    def _build(self, inputs: Nest) -> None:
        raise NotImplementedError

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras, once the ids have been checked and, with `frequency="auto"`, counted."""
        with self._checked_call(super().fit, args, kwargs) as call:
            given = call.arguments
            if given.get("validation_data") is not None:
                given["validation_data"] = held_out = _data.validation(given["validation_data"])
                if isinstance(held_out, tuple):
                    self._seen.require_valid(held_out[0], held_out[1], "validation_data")
            x, y, steps = given["x"], given["y"], given.get("steps_per_epoch")
            if _batches.are_arrays(x):
                held_out = given.get("validation_data") is None and given.get("validation_split")
                count = math.floor(_batches.num_rows((x, y)) * (1.0 - (held_out or 0)))
                self._read_training_rows(*_batches.rows((x, y), 0, count))
            elif self._counts_itself:
                _counts.require_readable(x, _AUTO_NEEDS)
                self._read_training_rows(x, y, steps and steps * given.get("epochs", 1))
            else:
                # Reading might use the data up, and an earlier fit may have padded otherwise.
                self._seen.start_reading(x, y)
            return super().fit(*call.args, **call.kwargs)

    def adapt(self, x: Any, y: Any = None) -> None:
        """Reads the training data as `fit` does, and trains nothing.

        It builds the towers, notes the shapes and the padding of `x` and, with `frequency="auto"`,
        counts the items. So towers that were trained elsewhere get a `recommender`.

        Args:
            x: The query tower's inputs, or a dataset of `(x, y)` batches that has an end.
            y: The item ids, as in `fit`.
        """
        x, y = _data.prepared("x", x), _data.prepared("y", y)
        if _batches.are_arrays(x):
            _batches.num_rows((x, y))
        elif y is not None:
            raise ValueError("`y` must be None where `x` is a dataset, which yields `(x, y)`.")
        else:
            _counts.require_readable(x, _ADAPT_NEEDS)
        with self._undone_on_failure(counts=True):
            self._prepare_for(x, y)
            self._read_training_rows(x, y)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # Within `fit`, which has checked this data already.
        if kwargs.get("_use_cached_eval_dataset"):
            return super().evaluate(*args, **kwargs)
        return self._run(super().evaluate, args, kwargs)

    def train_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(super().train_on_batch, args, kwargs)

    def test_on_batch(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(super().test_on_batch, args, kwargs)

    def _run(self, method: Any, args: Any, kwargs: Any) -> Any:
        with self._checked_call(method, args, kwargs) as call:
            if self._counts_itself and not _counts.total(self.frequency):
                raise ValueError(
                    'With `frequency="auto"`, this TwoTower has no counts until `fit` or `adapt` '
                    "has run. Call one of them first, or give it a `frequency.ItemFrequency`."
                )
            as_dict, call.arguments["return_dict"] = call.arguments.get("return_dict"), True
            logs = method(*call.args, **call.kwargs)
        values = [logs["loss"], *(value for name, value in logs.items() if name != "loss")]
        return logs if as_dict else values if len(values) > 1 else values[0]

    @contextlib.contextmanager
    def _checked_call(
        self, method: Any, args: Any, kwargs: Any
    ) -> Iterator[inspect.BoundArguments]:
        """The arguments of a Keras method, as checked arrays, with the towers built for them."""
        call = inspect.signature(method).bind(*args, **kwargs)
        given = call.arguments
        x, y = (_data.prepared(name, given.get(name)) for name in "xy")
        weights = _data.weights(y, given.get("sample_weight"), given.pop("class_weight", None))
        with self._undone_on_failure(counts=method.__name__ == "fit"):
            x = self._prepare_for(x, y)
            tables.prepare_for_ddp(self)
            given.update(x=x, y=y, sample_weight=weights)
            yield call

    def _prepare_for(self, x: Any, y: Any) -> Any:
        """Builds the towers and checks the ids. Returns `x`, which is still whole."""
        if self._seen.queries is None:
            x, batch = _batches.peeked(x, y)
            # Callbacks such as `BackupAndRestore` need all variables before the first step.
            self._build(self._seen.inputs or (batch and describe(*batch)))
        if _batches.are_arrays(x):
            self._seen.require_valid(x, y)
        return x

    @contextlib.contextmanager
    def _undone_on_failure(self, counts: bool) -> Iterator[None]:
        """Data that fails before the first step leaves neither its counts nor its shapes."""
        seen, steps = self._seen.copy(), self._num_steps()
        table: Any = self.frequency if counts and self._counts_itself else None
        state = table and table._state()
        try:
            yield
        except BaseException:
            if self._num_steps() == steps:
                self._seen = seen
                if table is not None:
                    table.load_own_variables(state)
            raise

    def _num_steps(self) -> int:
        optimizer = getattr(self, "optimizer", None)
        return 0 if optimizer is None else int(xp.to_numpy(xp.asarray(optimizer.iterations)))

    def _read_training_rows(self, x: Any, y: Any, num_steps: int | None = None) -> None:
        seen, table = self._seen, self.frequency
        seen.start_reading(x, y)
        if _batches.are_arrays(x):
            item_ids = seen.read(x, y)
            if self._counts_itself:
                _counts.count_into(table, [item_ids])
            elif isinstance(table, ItemFrequency) and self.jit_compile and len(item_ids):
                # For the table's errors, which compiled code can't raise.
                sample = item_ids[:: max(len(item_ids) // _SAMPLE_SIZE, 1)]
                table(_data.as_tensors("y", sample), training=True)
            return
        batches = _counts.one_pass(
            x, num_steps, _AUTO_NEEDS if self._counts_itself else _ADAPT_NEEDS
        )
        if self._counts_itself:
            _counts.count_into(table, (seen.read(*pair, check=True) for pair in batches))
        else:
            for pair in batches:
                seen.read(*pair, check=True)
