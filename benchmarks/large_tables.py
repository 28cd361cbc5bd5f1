"""Times whole steps of `fit` against the size of the catalogue: python benchmarks/large_tables.py

It runs each installed back end in fresh processes, and needs about 8 GiB of memory. With
`--results FILE`, the table and the plot also show earlier runs, such as another environment's.
"""

import argparse
import importlib.util
import json
import os
import resource
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from process_memory import in_fresh_process

WIDTH, BATCH, MILLION = 64, 4096, 10**6
SIZES, LARGEST = (10**4, 10**5, MILLION), 10**7
TITLES = {"jax": "JAX", "tensorflow": "TensorFlow", "torch": "PyTorch", "tf_keras": "Keras 2"}
PARTS = ("million", "largest")
LAZY, DENSE, STOCK = "IdEmbedding, LazyAdam", "Embedding, Adam", "stock TFRS, Adagrad"


def use(backend: str) -> Any:
    """Keras, in a process that has not imported it yet."""
    os.environ["TF_USE_LEGACY_KERAS"] = str(int(backend == "tf_keras"))
    os.environ["KERAS_BACKEND"] = backend.replace("tf_keras", "tensorflow")
    return importlib.import_module("tf_keras" if backend == "tf_keras" else "keras")


def add_backends(parser: argparse.ArgumentParser) -> None:
    installed = [name for name in TITLES if importlib.util.find_spec(name)]
    parser.add_argument("--backends", nargs="*", choices=TITLES, default=installed)


def two_tower(keras: Any, contender: str, num_users: int, num_items: int) -> Any:
    from tfrs_logq import frequency, layers, models, optimizers

    table = layers.IdEmbedding if contender == LAZY else keras.layers.Embedding
    counts = frequency.ItemFrequency.from_counts(every := np.arange(num_items), 1 + every % 3)
    model = models.TwoTower(table(num_users, WIDTH), table(num_items, WIDTH), counts)
    model.compile(optimizers.LazyAdam() if contender == LAZY else keras.optimizers.Adam())
    return model


def stock_tfrs(keras: Any, size: int) -> Any:
    import tensorflow_recommenders as tfrs

    class Model(tfrs.Model):
        def __init__(self) -> None:
            super().__init__()
            self.users, self.items = (keras.layers.Embedding(size, WIDTH) for _ in range(2))
            self.task = tfrs.tasks.Retrieval(remove_accidental_hits=True)

        def compute_loss(self, pair: Any, training: bool = False) -> Any:
            users, items = pair
            q = np.full(BATCH, 1 / size, "float32")
            return self.task(self.users(users), self.items(items), None, q, items)

    model = Model()
    model.compile(keras.optimizers.Adagrad(0.1))
    return model


def step_time(keras: Any, model: Any, num_users: int, num_items: int, steps: int) -> float:
    """Over one epoch of new, uniform ids. Few of them repeat, which is the slowest case."""
    pairs = np.random.default_rng().integers((num_users, num_items), size=(steps * BATCH, 2))
    times: list[float] = []

    def note(*_: object) -> None:
        times.append(time.perf_counter())

    clock = keras.callbacks.LambdaCallback(on_epoch_begin=note, on_epoch_end=note)
    model.fit(*pairs.T, batch_size=BATCH, shuffle=False, callbacks=[clock], verbose=0)
    return 1e3 * (times[1] - times[0]) / steps


def race(keras: Any, entries: list[tuple[Any, int, int]], rounds: int) -> list[float]:
    """The median step of each `(model, num_users, num_items)`, in turns of about a second."""
    for entry in entries:
        step_time(keras, *entry, 1)
    steps = [max(2, round(1e3 / step_time(keras, *entry, 2))) for entry in entries]
    turns = [
        [step_time(keras, *entry, count) for entry, count in zip(entries, steps, strict=True)]
        for _ in range(rounds)
    ]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def up_to_a_million(backend: str, rounds: int) -> str:
    keras, times = use(backend), dict[str, dict[int, float]]()
    names = [LAZY, STOCK if backend == "tf_keras" else DENSE]
    for size in SIZES:
        models = [
            stock_tfrs(keras, size) if name == STOCK else two_tower(keras, name, size, size)
            for name in names
        ]
        medians = race(keras, [(model, size, size) for model in models], rounds)
        for name, median in zip(names, medians, strict=True):
            times.setdefault(name, {})[size] = median
    return json.dumps(times)


def largest(backend: str, rounds: int, size: int) -> str:
    keras = use(backend)
    large = (two_tower(keras, LAZY, MILLION, size), MILLION, size)
    step_time(keras, *large, 5)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    small = (two_tower(keras, LAZY, MILLION, MILLION), MILLION, MILLION)
    step, beside = race(keras, [large, small], rounds)
    return json.dumps({"size": size, "step": step, "beside": beside, "GiB": peak})


def table(results: dict[str, Any]) -> str:
    million, least = str(MILLION), str(SIZES[0])
    stock = results.get("tf_keras", {}).get("million", {}).get(STOCK, {}).get(million)

    def column(parts: dict[str, Any]) -> dict[str, str]:
        cells = {}
        if times := parts.get("million"):
            lazy = times[LAZY]
            cells["a million users and items"] = f"{lazy[million]:.0f} ms"
            if dense := times.get(DENSE):
                cells[f"the same with {DENSE}"] = against(dense[million], lazy[million])
            if stock:
                cells[f"the same with {STOCK}"] = against(stock, lazy[million])
            cells["10,000 users and items"] = f"{lazy[least]:.0f} ms"
            if dense:
                cells[f"10,000 with {DENSE}"] = against(dense[least], lazy[least])
        if large := parts.get("largest"):
            cells[f"{large['size']:,} items, over a million"] = against(
                large["step"], large["beside"]
            )
            cells["peak memory there"] = f"{large['GiB']:.1f} GiB"
        return cells

    return markdown({TITLES[name]: column(results[name]) for name in TITLES if name in results})


def against(step: float, base: float) -> str:
    return f"{step:,.0f} ms ({step / base:.2f}x)"


def markdown(columns: dict[str, dict[str, str]]) -> str:
    names = dict.fromkeys(name for cells in columns.values() for name in cells)
    rows = [[name, *(cells.get(name, "") for cells in columns.values())] for name in names]
    lines = [["", *columns], ["---"] * (len(columns) + 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    figure = Figure(figsize=(6.8, 3.8), layout="constrained")
    axes = figure.subplots()
    styles: dict[str, Any] = {DENSE: "--", STOCK: ":", LAZY: "-"}
    legend = [Line2D([], [], color="0.3", linestyle=styles[name], label=name) for name in styles]
    for number, (backend, title) in enumerate(TITLES.items()):
        parts = results.get(backend, {})
        for name, times in parts.get("million", {}).items():
            points = {int(size): step for size, step in times.items()}
            if name == LAZY and "largest" in parts:
                points[parts["largest"]["size"]] = parts["largest"]["step"]
            axes.loglog(points.keys(), points.values(), f"C{number}o{styles[name]}", markersize=3)
        legend.append(Line2D([], [], color=f"C{number}", marker="o", linestyle="", label=title))
    axes.set_xticks([*SIZES, LARGEST], ["10,000", "100,000", "1 million", "10 million"])
    axes.set_yticks([30, 100, 300, 1000, 3000], ["30", "100", "300", "1,000", "3,000"])
    axes.minorticks_off()
    axes.set(xlabel="items, and as many users up to a million", ylabel="milliseconds for a step")
    axes.set_title(f"A whole step of fit: batch {BATCH:,}, {WIDTH} dimensions", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(handles=legend, frameon=False, fontsize=8, loc="upper right")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_backends(parser)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--largest", type=int, default=LARGEST, help="the items of that part")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--results", type=Path, help="a JSON file that collects the runs")
    parser.add_argument("--plot", type=Path, help="such as docs/step-time.png")
    args = parser.parse_args()

    results = json.loads(args.results.read_text()) if args.results and args.results.exists() else {}
    for backend in args.backends:
        for part in args.parts:
            if part == "million":
                found = in_fresh_process(up_to_a_million, backend, args.rounds)
            else:
                found = in_fresh_process(largest, backend, args.rounds, args.largest)
            results.setdefault(backend, {})[part] = json.loads(found)
            if args.results:
                args.results.write_text(json.dumps(results))
    print(table(results))
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
