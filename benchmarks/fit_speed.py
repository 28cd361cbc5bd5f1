"""Times whole `model.fit` epochs against stock TFRS: python benchmarks/fit_speed.py FOLDER"""

import argparse
import statistics
import time
from typing import Any

from factorization import Settings, compiled_model, shuffled_batches
from splits import read_split

BATCH_SIZE = 8192


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds train.txt and test.txt")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    split = read_split(args.folder)
    batches = shuffled_batches(split.train, BATCH_SIZE)
    models: dict[str, Any] = {}
    for name, loss in {"stock": "stock-q", "stock XLA": "stock-q", "ours": "logq"}.items():
        settings = Settings(loss, batch_size=BATCH_SIZE)
        models[name] = compiled_model(split.train, split.num_users, split.num_items, settings)
        # Keras's own optimiser, as a user would have.
        models[name].compile("adam", jit_compile=name.endswith("XLA"))

    def seconds(model: Any, dataset: Any) -> float:
        start = time.perf_counter()
        model.fit(dataset, verbose=0)
        return time.perf_counter() - start

    # Both sizes of batch, so that tracing and compiling stay out of the epochs.
    warm_up = batches.take(2).concatenate(batches.skip(len(batches) - 1))
    first, *rounds = (
        {name: seconds(model, dataset) for name, model in models.items()}
        for dataset in [warm_up, *[batches] * args.rounds]
    )
    print("| task | first three steps, s | an epoch, s | speed-up of ours: median (range) |")
    for name in models:
        later = statistics.median(times[name] for times in rounds)
        ratios = [times[name] / times["ours"] for times in rounds]
        spread = f"{statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"| {name} | {first[name]:.1f} | {later:.1f} | {spread} |")


if __name__ == "__main__":
    main()
