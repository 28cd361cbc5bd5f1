"""One of two workers: `python -m tests.distribute.worker RESULT_FILE`, with `TF_CONFIG` set."""

import pickle
import sys
from pathlib import Path

import tensorflow as tf

from tests.distribute import problem, sources

CASES = (
    problem.Case("bilateral", "sum_over_batch_size", strings=True, masked=True),
    problem.Case("refined", "none"),
)


def main():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    results = {case: problem.solve(strategy, case, graph=True) for case in CASES}
    for strings in (False, True):
        results[strings] = sources.solve(strategy, strings, graph=True)
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
