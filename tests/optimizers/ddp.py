"""Two `gloo` processes, each with half of every batch, against NumPy on the whole batch."""

import json
import sys

import numpy as np

from tests.frameworks import embedding, keras
from tests.optimizers import lazy
from tests.optimizers.lazy import BATCH, ITEMS, START, USERS, table
from tfrs_logq.models import TwoTower
from tfrs_logq.optimizers import LazyAdam


def noting(collective, sizes):
    def noted(*arguments, **options):
        sizes.append(arguments[-1].numel())
        return collective(*arguments, **options)

    return noted


def work(rank, folder):
    import torch

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    sizes = []
    for name in "all_gather", "all_reduce":
        setattr(torch.distributed, name, noting(getattr(torch.distributed, name), sizes))
    halves = (x.reshape(-1, 2, BATCH // 2)[:, rank] for x in (USERS, ITEMS))
    batches = list(zip(*halves, strict=True))

    def fitted(*towers):
        model = TwoTower(*towers, None, cross_replica=True)
        model.compile(LazyAdam(0.1))
        model.fit(iter(batches), steps_per_epoch=len(batches), verbose=0, shuffle=False)
        return model

    # The second process starts with other rows, and must take the first one's.
    layers = [table(part + rank) for part in START]
    fitted(*layers)
    lazy.assert_close(layers, lazy.trained(change=lambda gradient, _: gradient / 2)[0])

    # A plain `Embedding` stays with DDP, and gets dense Adam.
    layers = [table(START[0] + rank), embedding(START[1] + rank)]
    model = fitted(keras.Sequential([keras.Input((), dtype="int32"), layers[0]]), layers[1])
    is_lazy = np.array([[True], [False]])
    lazy.assert_close(
        layers, lazy.trained(change=lambda gradient, _: gradient / 2, lazy=is_lazy)[0]
    )
    assert int(model.ddp_model._get_ddp_logging_data()["bucket_sizes"]) == 4 * START[1].size
    assert 0 < max(sizes) <= BATCH * lazy.WIDTH
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    import os

    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(work, (sys.argv[1],), 2, start_method="fork")
    print(json.dumps("done"))
