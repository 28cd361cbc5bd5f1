"""Measures one export for `serving.py`, with nothing but NumPy and ONNX Runtime."""

import itertools
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from timing import race, ratio

from tfrs_logq import serving

K, LENGTH = 10, 30


def memory(kind: str) -> float:
    """MiB. `RssAnon` is the process's own, and `RssFile` is mapped from files and shared."""
    return int(Path("/proc/self/status").read_text().split(f"{kind}:")[1].split()[0]) / 2**10


def main(folder: str, case: str) -> None:
    def report(what: str, figure: str, comparison: str) -> None:
        print(f"| {case} | {what} | {figure} | {comparison} |", flush=True)

    own, shared, start = memory("RssAnon"), memory("RssFile"), time.perf_counter()
    shop = serving.load(folder)
    shop.recommend(["B000000001"])
    report(
        "`load` and one request",
        f"{1e3 * (time.perf_counter() - start):.0f} ms",
        f"{memory('RssAnon') - own:.0f} MiB private, {memory('RssFile') - shared:.0f} MiB shared",
    )

    (files,) = Path(folder).glob("export-*")
    count, random = len(np.load(files / "item_norms.npy", "r")), np.random.default_rng(0)
    histories = [
        [f"B{row:09}" for row in random.integers(count, size=length)]
        for length in random.integers(1, 200, 1000)
    ]
    for history in histories[:20]:
        shop.recommend(history)
    before = memory("RssAnon")
    for history in histories:
        shop.recommend(history)
    report("1,000 histories of 1 to 199 ids", f"{memory('RssAnon') - before:+.2f} MiB", "")

    # The yardstick is handed padded row numbers, excludes nothing, and returns row numbers.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(files / "query_tower.onnx", options)
    table, vectors = (np.load(files / name) for name in ("table_0.npy", "item_vectors.npy"))
    for length in 10, LENGTH:
        rows = random.integers(count, size=(64, length), dtype=np.int32)
        padded = np.pad(rows, [(0, 0), (0, LENGTH - length)], constant_values=count)
        arrays = itertools.cycle(padded[:, None])
        ids = itertools.cycle([[f"B{row:09}" for row in history] for history in rows])

        def bare(arrays: "itertools.cycle[np.ndarray]" = arrays) -> np.ndarray:
            (query,) = session.run(None, {"input_0": next(arrays), "table_0": table})[0]
            scores = vectors @ query
            best = np.argpartition(-scores, K)[:K]
            return best[np.argsort(-scores[best])]

        def ours(ids: "itertools.cycle[list[str]]" = ids) -> serving.Recommendations:
            return shop.recommend(next(ids), K)

        assert shop.recommend(next(ids), exclude_seen=False).ids == [f"B{i:09}" for i in bare()]
        times = race({"bare": bare, "ours": ours}, 11)
        report(
            f"a request with {length} ids",
            f"{1e3 * statistics.median(times['ours']):.3g} ms",
            f"{ratio(times['ours'], times['bare'])} times the bare one",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
