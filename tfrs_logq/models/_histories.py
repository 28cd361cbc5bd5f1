"""How the histories of the training data were laid out, so that a server can lay out its own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrs_logq._frameworks import xp
from tfrs_logq._keras.specs import Nest

# Where an input stands in `x`: the keys and positions that lead to it.
Path = tuple[str | int, ...]
# A log's padding shows in this many rows.
_SAMPLE_ROWS = 4096


def leaves(nest: Nest, path: Path = ()) -> dict[Path, Any]:
    if not isinstance(nest, Mapping | list | tuple):
        return {} if nest is None else {path: nest}
    parts = nest.items() if isinstance(nest, Mapping) else enumerate(nest)
    return {at: leaf for key, part in parts for at, leaf in leaves(part, (*path, key)).items()}


def name_of(path: Path) -> str:
    return "x" + "".join(f"[{key!r}]" for key in path)


def observe(layouts: dict[str, Any], x: Nest, padding_id: object) -> None:
    """Adds what one batch, or all the rows, show to `layouts`, which stays fit for JSON.

    Each input with a second axis has an entry under its name, which holds:
        length: The longest that it was.
        padded_before, padded_after: Whether a row had padding before or after its ids.
        fills: For each input of the same length, the one value that it held wherever this input
            was padding, or None if it held several.
    """
    lists = {
        name_of(path): _sample(leaf)
        for path, leaf in leaves(x).items()
        if len(getattr(leaf, "shape", ())) > 1 and not hasattr(leaf, "row_splits")
    }
    for name, ids in lists.items():
        blank = {"length": 0, "padded_before": False, "padded_after": False, "fills": {}}
        layout = layouts.setdefault(name, blank)
        layout["length"] = max(layout["length"], ids.shape[1])
        if ids.ndim != 2 or ids.dtype.kind not in "iuf":
            continue
        # Without a padding id of the model's, a history can still be masked where it is 0.
        is_padding = ids == (padding_id if isinstance(padding_id, int) else 0)
        if not is_padding.any():
            continue
        layout["padded_before"] |= bool((is_padding[:, 0] & ~is_padding[:, -1]).any())
        layout["padded_after"] |= bool((~is_padding[:, 0] & is_padding[:, -1]).any())
        for other, values in lists.items():
            if other != name and values.shape[:2] == ids.shape and values.dtype.kind in "biuf":
                held = values[is_padding]
                fill = layout["fills"].get(other, held.flat[0].item())
                layout["fills"][other] = fill if (held == fill).all() else None


def _sample(batch: Any) -> np.ndarray:
    rows = batch[:: max(batch.shape[0] // _SAMPLE_ROWS, 1)]
    return xp.to_numpy(rows) if xp.is_array(rows) else np.asarray(rows)
