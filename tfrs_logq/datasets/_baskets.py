"""Groups a log's rows into baskets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrs_logq._baskets import in_fixed_order
from tfrs_logq.datasets._interactions import Interactions, check_numbers
from tfrs_logq.datasets._order import require_known_order, sort_by


class Baskets(NamedTuple):
    """A log as baskets, by user and then by time. A line is one item of one basket.

    Attributes:
        items: The item number of each line.
        starts: Basket b has the lines from `starts[b]` up to `starts[b + 1]`.
        users: The user number of each basket.
        times: The time of each basket, or None.
        num_items: The size of the log's item vocabulary.
    """

    items: NDArray
    starts: NDArray
    users: NDArray
    times: NDArray | None
    num_items: int

    @property
    def sizes(self) -> NDArray:
        """The number of lines in each basket."""
        return np.diff(self.starts)

    def per_line(self, values: NDArray) -> NDArray:
        """Repeats each basket's value for its lines."""
        return np.repeat(values, self.sizes)

    def later_shares(self) -> NDArray:
        """For each basket, the share of the log that came later. It needs times.

        This clock goes by lines, so one wrong date cannot stretch it. A user's lines count for a
        fortieth of the log at most, so a bot cannot drive it.
        """
        assert self.times is not None
        lines = np.bincount(self.users, self.sizes)[self.users]
        weights = self.sizes * np.minimum(1, len(self.items) / 40 / lines)
        order = np.argsort(self.times)
        so_far = weights[order].cumsum()
        return 1 - so_far[self.times[order].searchsorted(self.times, "right") - 1] / so_far[-1]

    def where(self, is_kept: NDArray) -> "Baskets":
        """The baskets for which `is_kept` is true."""
        return Baskets(
            self.items[self.per_line(is_kept)],
            np.r_[0, self.sizes[is_kept].cumsum()],
            self.users[is_kept],
            None if self.times is None else self.times[is_kept],
            self.num_items,
        )


def baskets(log: Interactions) -> Baskets:
    """A basket is a user's rows with one time, or a single row if the log has no times.

    It lists each of its items once, in an order that does not depend on that of the rows.
    """
    users, items = check_numbers("log", log)
    require_known_order(log, "A user's history")
    times = np.arange(len(users)) if log.timestamps is None else log.timestamps
    order = sort_by([times, users])
    users, times = users[order], times[order]
    is_first = np.ones(len(users), bool)
    is_first[1:] = (users[1:] != users[:-1]) | (times[1:] != times[:-1])
    items, numbers = in_fixed_order(items[order], is_first.cumsum())
    starts = np.r_[0, np.bincount(numbers).cumsum()]
    basket_times = None if log.timestamps is None else times[is_first]
    return Baskets(items, starts, users[is_first], basket_times, log.num_items)
