"""From a log to a folder that serves each user's next items, with defaults for every choice.

Keras is imported only once a model is trained, so bad input is refused at once.
"""

from tfrs_logq.next_item._fit import Trained, fit
from tfrs_logq.next_item._recommend import recommend_to_all
from tfrs_logq.next_item._report import Report
from tfrs_logq.next_item._settings import Settings

__all__ = ["Report", "Settings", "Trained", "fit", "recommend_to_all"]
