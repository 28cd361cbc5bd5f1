"""Takes a model with ten million items through its life: python benchmarks/large_model.py

Each stage gets its seconds, and its peak memory in GiB above what was in use before it. It needs
about 10 GiB of memory and 7 GB of disk.
"""

import argparse
import contextlib
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from large_tables import BATCH, LARGEST, TITLES, WIDTH, add_backends, markdown, use
from process_memory import in_fresh_process, peak_rise


def stages(cells: dict[str, str]) -> Callable[[str], contextlib.AbstractContextManager[None]]:
    @contextlib.contextmanager
    def stage(name: str) -> Iterator[None]:
        rise, start = peak_rise(), time.perf_counter()
        yield
        cells[name] = f"{time.perf_counter() - start:.2f} s, {rise() / 2**10:.2f} GiB"
        print(f"{name}: {cells[name]}", flush=True)

    return stage


def first_day(backend: str, num_items: int, path: Path) -> str:
    use(backend)
    from tfrs_logq import frequency, layers, models, optimizers

    stage, sizes = stages(cells := dict[str, str]()), (num_items // 10, num_items)
    users, items = (np.random.default_rng(size).integers(size, size=num_items) for size in sizes)
    with stage("`adapt`, on as many rows as items"):
        frequency.ItemFrequency().adapt(items)
    with stage("making the tables"):
        model = models.TwoTower(*(layers.IdEmbedding(np.arange(size), WIDTH) for size in sizes))
        model.compile(optimizers.LazyAdam())
    with stage("`fit` to its first step: counts, state, compiling"):
        model.fit(users, items, batch_size=BATCH, steps_per_epoch=1, verbose=0)
    with stage("`save`, with the state"):
        model.save(path)
    return json.dumps(cells)


def serving(backend: str, num_items: int, path: Path) -> str:
    keras = use(backend)
    import tfrs_logq  # noqa: F401  # Registers the classes.

    stage = stages(cells := dict[str, str]())
    with stage("`load_model(compile=False)`"):
        model = keras.models.load_model(path, compile=False)
    with stage("`recommender`"):
        recommender = model.recommender(range(num_items))
    for name in "the first request", "the next request":
        with stage(name):
            np.asarray(recommender([7])[1])
    return json.dumps(cells)


def resuming(backend: str, num_items: int, path: Path) -> str:
    keras = use(backend)
    import tfrs_logq  # noqa: F401

    with stages(cells := dict[str, str]())("`load_model`, with the state"):
        keras.models.load_model(path)
    return json.dumps(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_backends(parser)
    parser.add_argument("--items", type=int, default=LARGEST, help="the users are a tenth as many")
    args = parser.parse_args()

    columns: dict[str, dict[str, str]] = {}
    for backend in args.backends:
        with tempfile.TemporaryDirectory() as folder:
            for part in first_day, resuming, serving:
                cells = in_fresh_process(part, backend, args.items, Path(folder, "model.keras"))
                columns.setdefault(TITLES[backend], {}).update(json.loads(cells))
    size = 1.1 * args.items * WIDTH * 4 / 2**30
    print(f"The tables take {size:.2f} GiB.")
    print(markdown(columns))


if __name__ == "__main__":
    main()
