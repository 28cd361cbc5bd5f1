"""One of two workers. Run this module with a file for its result, and `TF_CONFIG` set."""

import pickle
import sys
from pathlib import Path

import tensorflow as tf

from tests._frameworks.distribute import problem, sources

CASE = problem.Case("bilateral", "sum_over_batch_size", strings=True, masked=True)


def main():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    results = {"loss": problem.solve(strategy, CASE), "state": sources.solve(strategy, True)}
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main()
