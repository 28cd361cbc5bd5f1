"""One of two workers: `python -m tests.distribute.worker RESULT_FILE`, with `TF_CONFIG` set."""

import pickle
import sys
from pathlib import Path

import tensorflow as tf

from tests.distribute import problem, sources

CASE = problem.Case("bilateral", "sum_over_batch_size", strings=True, masked=True)


def main():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    results = {"loss": problem.solve(strategy, CASE), "state": sources.solve(strategy, True)}
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
