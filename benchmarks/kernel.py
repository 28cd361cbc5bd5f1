"""Times the loss and its gradients, and measures their memory: python benchmarks/kernel.py

It runs on a GPU if TensorFlow sees one. Memory is the process's peak on the host, as Linux reports
it, or the GPU's peak.
"""

import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import argparse
import math
import statistics

import contenders
import matplotlib.pyplot as plt
import process_memory
import tensorflow as tf
import timing
from contenders import OPTIONS, Case, Contender


def _both_ways(*packages: str) -> list[Contender]:
    return [Contender(package, mode) for package in packages for mode in ("graph", "XLA")]


ALL = _both_ways("stock", "ours")
SPEED = {
    "sizes": {
        Case(rows): [*ALL, Contender("keras-rs"), Contender(option="unmerged")]
        for rows in (256, 1024, 4096, 8192)
    },
    "widths": {Case(4096, width): ALL[::2] for width in (32, 256)},
    "merging": {
        Case(8192, zipf=True): [*ALL, Contender(option="hits kept")],
        Case(1024, zipf=True): ALL,
    },
    "eager": {Case(32): [contender._replace(mode="eager") for contender in ALL[::2]]},
    "options": {Case(4096): [Contender(option=option) for option in ("", *OPTIONS)]},
}
MEMORY = {
    "memory": [
        (Case(8192), Contender("stock")),
        *(
            (case, Contender("ours", mode, option))
            for case, mode, option in [
                (Case(256), "graph", ""),
                (Case(8192), "graph", ""),
                (Case(8192), "XLA", ""),
                (Case(16384), "graph", ""),
                (Case(16384), "graph", "200 excluded"),
                (Case(16384), "graph", "own loss"),
            ]
        ),
    ],
    "huge": [(case, Contender()) for case in (Case(65536), Case(4096, columns=10**6))],
}
SGEMM_SIZE = 2048
FLOOR = Contender("floor")

Times = dict[Contender, list[float]]


def race(case: Case, field: list[Contender], rounds: int) -> Times:
    steps = {who: contenders.step(case, who, contenders.batch(case, who.option)) for who in field}
    values = {who: step() for who, step in steps.items()}
    for who, value in values.items():
        ours = values[Contender("ours", who.mode, who.option)]
        assert math.isclose(value, ours, rel_tol=1e-4), (who, value, ours)
    square = tf.random.normal([SGEMM_SIZE, SGEMM_SIZE])
    steps[FLOOR] = lambda: float(tf.matmul(square, square)[0, 0])
    times = timing.race(steps, rounds)
    products = 3 * case.rows**2 * case.width / SGEMM_SIZE**3
    times[FLOOR] = [products * taken for taken in times[FLOOR]]
    return times


def report(case: Case, times: Times) -> None:
    for who, taken in times.items():
        cells = [str(case), str(who), timing.milliseconds(taken)]
        if who.package == "ours":
            rivals = (who._replace(package="stock"), FLOOR)
            cells += [timing.ratio(times[r], taken) if r in times else "" for r in rivals]
            cells.append(timing.ratio(taken, times[who._replace(option="")]) if who.option else "")
        print(f"| {' | '.join(cells)} |", flush=True)


def memory_row(case: Case, who: Contender) -> str:
    """Meant for a fresh process, so that the first step pays for tracing and compiling."""
    step = contenders.step(case, who, contenders.batch(case, who.option))
    rise = process_memory.peak_rise()
    first, second = timing.seconds(step), timing.seconds(step)
    peak = rise()
    if tf.config.get_visible_devices("GPU"):
        peak = tf.config.experimental.get_memory_info("GPU:0")["peak"] / 2**20
    gradients = 4 * case.width * (case.rows + (case.columns or case.rows)) / 2**20
    return f"| {case} | {who} | {peak:,.0f} | {gradients:,.0f} | {first:.2f} | {second:.2f} |"


def plot(results: dict[Case, Times], path: str) -> None:
    figure, axes = plt.subplots(figsize=(6.5, 4), layout="constrained")
    sizes = [case.rows for case in results]
    for who in [*_both_ways("stock", "ours"), Contender("keras-rs"), FLOOR]:
        medians = [1e3 * statistics.median(times[who]) for times in results.values()]
        style = {"floor": "k:", "ours": "o-"}.get(who.package, "s--")
        axes.loglog(sizes, medians, style, label=str(who), markersize=4)
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="batch size", ylabel="milliseconds", title="Loss and gradients, 64 dimensions")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parts = [*SPEED, *MEMORY]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--plot", default="kernel.png")
    args = parser.parse_args()

    print("| batch | contender | ms | speed-up over stock, compiled the same way ", end="")
    print("| share of the floor's speed | multiple of the plain time |")
    for part in filter(SPEED.__contains__, args.parts):
        results = {}
        for case, field in SPEED[part].items():
            results[case] = race(case, field, args.rounds)
            report(case, results[case])
        if part == "sizes":
            plot(results, args.plot)
    for part in filter(MEMORY.__contains__, args.parts):
        print("\n| batch | contender | MiB beyond the inputs | of which gradients ", end="")
        print("| first step, s | second step, s |")
        for case, who in MEMORY[part]:
            print(process_memory.in_fresh_process(memory_row, case, who), flush=True)


if __name__ == "__main__":
    main()
