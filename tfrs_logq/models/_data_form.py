"""What a `TwoTower` has learnt of its data's form, and the checks of new data against it."""

import copy
import dataclasses
from typing import Any

import numpy as np

from tfrs_logq._checks import Checks
from tfrs_logq._frameworks import context
from tfrs_logq._keras import specs
from tfrs_logq._keras.specs import Nest
from tfrs_logq.models import _batches, _data, _histories, _row_numbers
from tfrs_logq.models._positions import Padding, Positions
from tfrs_logq.models._sides import ItemSide, QuerySide, require_length


def describe(x: Nest, y: Any) -> Nest:
    """The specs of `x` and of the item ids."""
    require_length("x", x)
    return specs.mapped(specs.of, [x, _data.targets(y).item_ids])


@dataclasses.dataclass(eq=False)
class DataForm:
    padding: Padding
    dtype: str
    inputs: Nest = None  # from `describe`
    layouts: dict[str, Any] = dataclasses.field(default_factory=dict)  # as in `_histories`
    # The item tower masks 0, and neither a `padding_id` nor a table of counts says that is meant.
    zero_may_be_item: bool = False
    # Once the towers are built for `inputs`.
    queries: QuerySide | None = None
    items: ItemSide | None = None

    def copy(self) -> "DataForm":
        return dataclasses.replace(self, layouts=copy.deepcopy(self.layouts))

    def build(self, query_tower: Any, item_tower: Any, inputs: Nest) -> None:
        queries = QuerySide(query_tower, self.padding, inputs[0], self.dtype)
        items = ItemSide(item_tower, self.padding.id, inputs[1].dtype, self.dtype)
        self.inputs, self.items, self.queries = inputs, items, queries

    def start_reading(self, x: Any, y: Any) -> None:
        """The form of this training data takes the place of that of any earlier data."""
        self.layouts = {}
        # Looking at any other kind of data might use a batch up.
        if _batches.are_arrays(x) or hasattr(x, "element_spec"):
            batch = _batches.peeked(x, y)[1]
            self.inputs = self.inputs if batch is None else describe(*batch)

    def forget_compiled(self) -> None:
        """Layers such as `Normalization` derive constants on loading, which compiled code holds."""
        if self.queries is not None and self.items is not None:
            self.queries.forget_compiled()
            self.items.forget_compiled()

    @property
    def positions(self) -> Positions:
        return Positions(self.padding, []) if self.queries is None else self.queries.positions

    @property
    def item_table(self) -> Any:
        """The table that the item ids go straight into, and for choice one that knows its ids."""
        feeds = list(self.items.paddings) if self.items else []
        return max(feeds, key=lambda feed: feed.knows_ids).table if feeds else None

    def require_valid(self, x: Nest, y: Any, name: str | None = None) -> None:
        given = _data.targets(y)
        if self.queries is not None and self.items is not None:
            self.queries.require_valid(x, name or "x")
            _row_numbers.require_valid(name or "y", given.item_ids, self.items.paddings)
            _row_numbers.require_valid("negative_ids", given.negative_ids, self.items.paddings)

    def checked(self, checks: Checks, x: Nest) -> Nest:
        return _row_numbers.checked(checks, "x", x, self.queries.paddings) if self.queries else x

    def checked_targets(self, checks: Checks, y: _data.Targets) -> _data.Targets:
        """The loss raises by itself where it can, and elsewhere would spoil the weights."""
        if self.items is None or not context.shapes_are_fixed():
            return y
        both = y.item_ids, y.negative_ids
        item_ids, own = (_row_numbers.checked(checks, "y", x, self.items.paddings) for x in both)
        return y._replace(item_ids=item_ids, negative_ids=own)

    def read(self, x: Nest, y: Any, check: bool = False) -> np.ndarray:
        """Notes the layout of training rows, and gives the [R] item ids that the loss will see."""
        if check:
            self.require_valid(x, y)
        dense = specs.mapped(
            lambda a: None if _data.is_sparse(a) or hasattr(a, "toarray") else a, x
        )
        _histories.observe(self.layouts, dense, list(self.positions.feeds), self.padding.id)
        item_ids: Any = _data.values(_data.targets(y).item_ids)
        is_real = _data.is_item(item_ids, self.padding.id)
        if self.zero_may_be_item and item_ids.ndim == 1 and not is_real.all():
            raise ValueError(
                "`y` holds 0, which the item tower masks as padding, so it would never be trained "
                "or served. If 0 is an item, as in the numbers of `datasets`, drop `mask_zero` or "
                "`padding_idx`. If it is padding, pass `padding_id=0`."
            )
        if item_ids.ndim == 2 and self.queries is not None and self.queries.output_rank == 3:
            holds_id = self.positions.holds_id(x, item_ids.shape[1])
            is_real = is_real if holds_id is None else is_real & _data.values(holds_id)
        return item_ids[is_real]
