"""How the histories of the training data were laid out, so that a server can lay out its own."""

from typing import Any

from tfrs_logq._frameworks import xp
from tfrs_logq._keras import specs
from tfrs_logq._keras.feeds import Feed


def padding_of(feed: Feed, padding_id: object) -> int | None:
    """The row number that fills a short list: the table's own, or else the model's."""
    if feed.padding_id is None and isinstance(padding_id, int) and 0 <= padding_id < feed.num_rows:
        return padding_id
    return feed.padding_id


def observe(layouts: dict[str, Any], x: specs.Nest, feeds: list[Feed], padding_id: object) -> None:
    """Adds what one batch, or all the rows, show to `layouts`, which stays fit for JSON.

    Each input with a second axis has an entry under its name, which holds:
        length: The longest that it was.
        padded_before, padded_after: Whether a row had padding before or after its ids.
    """
    lists = {
        specs.name_of(path): leaf
        for path, leaf in specs.leaves(x).items()
        if len(getattr(leaf, "shape", ())) > 1 and not hasattr(leaf, "row_splits")
    }
    paddings = {specs.name_of(feed.path): padding_of(feed, padding_id) for feed in feeds}
    for name, ids in lists.items():
        blank = {"length": 0, "padded_before": False, "padded_after": False}
        layout = layouts.setdefault(name, blank)
        layout["length"] = max(layout["length"], int(ids.shape[1]))
        if len(ids.shape) != 2 or paddings.get(name) is None:
            continue
        at_start, at_end = (xp.to_numpy(ids[:, place]) == paddings[name] for place in (0, -1))
        layout["padded_before"] |= bool((at_start & ~at_end).any())
        layout["padded_after"] |= bool((at_end & ~at_start).any())
