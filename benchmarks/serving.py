"""Start-up, requests and memory of an ONNX export: python benchmarks/serving.py --python PYTHON

It needs Keras 3 on TensorFlow. PYTHON is the interpreter of a venv with only NumPy, ONNX Runtime
and this package, in which `serving_worker.py` takes the measurements.

With `--large-table`, on any back end, it exports and serves a user table above 2 GB instead.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
from process_memory import peak_rise

from tfrs_logq import layers, models, serving

WIDTH, LENGTH = 64, 30
LARGE_USERS = 9_000_000

# Each prints its first answer, and then its process's status.
_STATUS = "; print(answer, flush=True); print(open('/proc/self/status').read())"
START_ONNX = (
    "import sys; from tfrs_logq import serving; "
    "answer = serving.load(sys.argv[1]).recommend(['B000000001', 'B000000002']).ids" + _STATUS
)
START_SAVED_MODEL = (
    "import json, sys; import tensorflow as tf; model = tf.saved_model.load(sys.argv[1]); "
    "ids = json.load(open(sys.argv[1] + '.json')); "
    f"x = tf.constant([[1, 2] + [len(ids)] * {LENGTH - 2}], tf.int32); "
    "answer = [ids[row] for row in model.serve(x, x)['ids'].numpy()[0]]" + _STATUS
)


def skus(count: int) -> list[str]:
    return [f"B{number:09}" for number in range(count)]


def recommender(num_items: int, tower: str) -> Any:
    """Barely trained, since speed does not depend on the weights."""
    items = layers.IdEmbedding(skus(num_items), WIDTH, normalize=True)
    history = keras.Input([LENGTH], dtype="int32")
    vectors = items(history)
    if tower == "attention":
        attention = keras.layers.MultiHeadAttention(2, WIDTH // 2)
        vectors = vectors + attention(vectors, vectors, use_causal_mask=True)
        hidden = keras.layers.Dense(4 * WIDTH, "gelu")(keras.layers.LayerNormalization()(vectors))
        query = vectors + keras.layers.Dense(WIDTH)(hidden)
    else:
        query = keras.layers.GlobalAveragePooling1D()(vectors)
    model = models.TwoTower(keras.Model(history, query), items)
    model.compile("sgd")
    rows = np.random.default_rng(0).integers(num_items, size=(32, LENGTH + 1), dtype=np.int32)
    rows[:8, -1] = 0  # One item is popular.
    model.fit(rows[:, :-1], rows[:, -1], verbose=0)
    return model.recommender(np.arange(num_items, dtype=np.int32))


def first_answer(python: str, code: str, folder: Path) -> tuple[float, float, str]:
    """Seconds from the start of the process, its peak memory in MiB, and the answer."""
    start = time.perf_counter()
    command = [python, "-c", code, str(folder)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        answer, seconds = process.stdout.readline().decode(), time.perf_counter() - start
        status = process.stdout.read().decode()
    return seconds, int(status.split("VmHWM:")[1].split()[0]) / 2**10, answer


def compare_starts(python: str, built: Any, folder: Path, num_items: int) -> None:
    saved = folder.with_name("saved_model")
    built.export(saved, verbose=False)
    saved.with_suffix(".json").write_text(json.dumps(skus(num_items)))
    contenders = (python, START_ONNX, folder), (sys.executable, START_SAVED_MODEL, saved)
    ours, theirs = zip(*([first_answer(*one) for one in contenders] for _ in range(3)), strict=True)
    assert ours[0][2] == theirs[0][2], (ours, theirs)
    for column, (what, unit) in enumerate([("time to", "s"), ("memory at", "MiB")]):
        own, other = (statistics.median(run[column] for run in runs) for runs in (ours, theirs))
        print(
            f"| {num_items:,} items, attention | {what} the first answer | {own:.3g} {unit} | "
            f"{own / other:.3f} of the SavedModel's {other:.3g} {unit} |",
            flush=True,
        )


def large_table(folder: Path) -> None:
    users = layers.IdEmbedding(np.arange(LARGE_USERS) * 7, WIDTH)
    model = models.TwoTower(users, layers.IdEmbedding(skus(1000), WIDTH))
    users.trainable = False  # The step is not what is measured.
    model.compile("sgd")
    rows = np.array([0, LARGE_USERS // 2, LARGE_USERS - 1])
    model.fit(rows, np.array([1, 2, 2]), verbose=0)
    built = model.recommender(range(1000))
    rise, start = peak_rise(), time.perf_counter()
    built.export(folder, format="onnx")
    exported = time.perf_counter()
    answers = serving.load(folder).recommend_batch(rows * 7, exclude_seen=False)
    print(
        f"A table of {LARGE_USERS * WIDTH * 4 / 2**30:.2f} GiB: {exported - start:.1f} s and "
        f"{rise() / 2**10:.2f} GiB more to export, {time.perf_counter() - exported:.2f} s to serve"
    )
    expected = keras.ops.convert_to_numpy(built(rows)[1])
    np.testing.assert_array_equal([one.ids for one in answers], np.array(skus(1000))[expected])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--large-table", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "shop")
        if args.large_table:
            return large_table(folder)
        for num_items, tower in (12_000, "attention"), (12_000, "pooling"), (10**6, "attention"):
            built = recommender(num_items, tower)
            built.export(folder, format="onnx")
            if (num_items, tower) == (12_000, "attention"):
                compare_starts(args.python, built, folder, num_items)
            worker = Path(__file__).with_name("serving_worker.py")
            command = [args.python, worker, folder, f"{num_items:,} items, {tower}"]
            subprocess.run(command, check=True, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})


if __name__ == "__main__":
    main()
