"""Times the loss and its gradients, and measures their memory: python benchmarks/kernel.py

It runs on a GPU if TensorFlow sees one. Memory is the process's peak on the host, as Linux reports
it, or the GPU's peak.
"""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import argparse
import concurrent.futures
import math
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import contenders
import matplotlib.pyplot as plt
import tensorflow as tf
from contenders import Case

DENSE = ["stock", "stock XLA", "keras-rs", "keras-rs XLA"]
OURS = ["ours", "ours XLA"]
SIZES = [Case(rows) for rows in (256, 1024, 4096, 8192)]
SPEED = {
    "sizes": dict.fromkeys(SIZES, DENSE + OURS),
    "widths": {Case(4096, width): [*DENSE[:2], "ours"] for width in (32, 256)},
    "merging": {Case(8192, zipf=True): [*DENSE[:2], "ours"]},
    "losses": {Case(4096): [*DENSE[:2], *contenders.LOSSES, *contenders.OPTIONS]},
}
MEMORY = [
    *((Case(8192), name) for name in (*DENSE, "ours")),
    (Case(16384), "ours"),
    (Case(65536), "ours"),
    (Case(4096, columns=1_000_000), "ours"),
]
SGEMM_SIZE = 2048

Times = dict[str, list[float]]


def seconds(step: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    return (time.perf_counter() - start) / repeats


def race(case: Case, names: list[str], rounds: int) -> Times:
    """Seconds per step in each round. Taking turns spreads the machine's drift over everyone."""
    steps = {name: contenders.step(case, name, contenders.batch(case, name)) for name in names}
    values = {name: step() for name, step in steps.items()}
    for name in set(names) & {"stock XLA", *OURS}:
        assert math.isclose(values[name], values["stock"], rel_tol=1e-4), (name, values)
    square = tf.random.normal([SGEMM_SIZE, SGEMM_SIZE])
    steps["floor"] = lambda: float(tf.matmul(square, square)[0, 0])
    repeats = {name: math.ceil(0.1 / seconds(step)) for name, step in steps.items()}
    times: Times = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            times[name].append(seconds(step, repeats[name]))
    products = 3 * case.rows**2 * case.width / SGEMM_SIZE**3
    times["floor"] = [products * taken for taken in times["floor"]]
    return times


def report(case: Case, times: Times) -> None:
    best = min(DENSE[:2], key=lambda name: statistics.median(times[name]))
    for name, taken in times.items():
        ratios = [theirs / mine for theirs, mine in zip(times[best], taken, strict=True)]
        print(
            f"| {case} | {name} | {1e3 * statistics.median(taken):.2f} | "
            f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )


def mebibytes(which: str) -> float:
    """The memory in use, "current" or "peak"."""
    if tf.config.get_visible_devices("GPU"):
        return tf.config.experimental.get_memory_info("GPU:0")[which] / 2**20
    field = {"current": "VmRSS", "peak": "VmHWM"}[which]
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10


def memory_row(case: Case, name: str) -> str:
    """Meant for a fresh process, so that the first step pays for tracing and compiling."""
    inputs = contenders.batch(case, name)
    step = contenders.step(case, name, inputs)
    before = mebibytes("current")
    first, second = seconds(step), seconds(step)
    peak = mebibytes("peak")
    gradients = 4 * case.width * (case.rows + (case.columns or case.rows)) / 2**20
    return (
        f"| {case} | {name} | {peak - before:,.0f} | {gradients:,.0f} | {peak:,.0f} | "
        f"{first:.1f} | {second:.2f} |"
    )


def plot(results: dict[Case, Times], path: str) -> None:
    figure, axes = plt.subplots(figsize=(6.5, 4), layout="constrained")
    sizes = [case.rows for case in results]
    for name in [*DENSE, *OURS, "floor"]:
        medians = [1e3 * statistics.median(times[name]) for times in results.values()]
        style = "k:" if name == "floor" else "o-" if name in OURS else "s--"
        axes.loglog(sizes, medians, style, label=name, markersize=4)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="batch size", ylabel="milliseconds", title="Loss and gradients, 64 dimensions")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parts = [*SPEED, "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--plot", default="kernel.png")
    args = parser.parse_args()

    print("| batch | contender | ms | speed-up over the faster stock: median (range) |")
    for part in filter(SPEED.__contains__, args.parts):
        results = {}
        for case, names in SPEED[part].items():
            results[case] = race(case, names, args.rounds)
            report(case, results[case])
        if part == "sizes":
            plot(results, args.plot)
    if "memory" in args.parts:
        print("\n| batch | contender | MiB beyond the inputs | of which gradients ", end="")
        print("| whole process | first step, s | second step, s |")
        for case, name in MEMORY:
            context = multiprocessing.get_context("spawn")
            with concurrent.futures.ProcessPoolExecutor(1, context) as process:
                print(process.submit(memory_row, case, name).result(), flush=True)


if __name__ == "__main__":
    main()
