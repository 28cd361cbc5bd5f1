"""What stands for the names that need TensorFlow, on the other back ends."""

from tfrs_logq._keras import base, platform


@base.registered
class CandidateQueue(base.Layer):
    def __init__(self, *args: object, **kwargs: object) -> None:
        instead = 'For more negatives, use `layers.SampledSoftmax(negatives="mixed")`.'
        platform.require_tensorflow("CandidateQueue", instead)


def group_by_query(*args: object, **kwargs: object) -> None:
    instead = "Give `layers.SampledSoftmax` each query's positives as one row of [B, P] ids."
    platform.require_tensorflow("group_by_query", instead)
