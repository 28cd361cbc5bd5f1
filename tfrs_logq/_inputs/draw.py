"""The second step for ids: which items are scored."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tfrs_logq._checks import all_true
from tfrs_logq._frameworks import Array, xp
from tfrs_logq._inputs import ids
from tfrs_logq._inputs.check_items import CheckedItems

# Takes the rows' ids. Returns them followed by its draws, and the probability of a uniform draw.
Sampler: TypeAlias = Callable[[Array], tuple[Array, Array]]


class Draws(NamedTuple):
    """C columns, the rows' own items first. A mask of None means all true."""

    item_ids: Array  # [C]
    uniform: Array | None
    is_drawn: Array | None  # [C]: false for a padded row's slot
    is_usable: Array | None  # [C]: like `is_drawn`, but also false for a drawn padding id
    is_own_usable: Array | None  # [B, K], for `negative_ids`


def draw(given: CheckedItems, sampler: Sampler | None = None) -> Draws:
    item_ids, uniform = (given.item_ids, None) if sampler is None else sampler(given.item_ids)
    is_drawn = None if given.is_real is None else xp.pad(given.is_real, xp.size(item_ids), True)
    # If the catalogue lists the padding id, it can be drawn. It is dropped, but counts in n_i.
    is_usable = ids.both(is_drawn, ids.is_item(item_ids, given.padding_id))
    own, is_own_usable = given.negative_ids, None
    if own is not None:
        is_own_usable = ids.both(all_true(own), ids.is_item(own, given.padding_id))
        is_own_usable = ids.both(is_own_usable, ids.per_entry(given.has_real_row))
    return Draws(item_ids, uniform, is_drawn, is_usable, is_own_usable)
