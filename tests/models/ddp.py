"""Two `gloo` processes with rows of their own: one set of counts and logs, and one that serves."""

import json
import os
import sys

import numpy as np
from numpy.testing import assert_allclose, assert_equal

from tests.frameworks import keras, to_numpy
from tests.models import towers
from tests.models.towers import COUNTS, ITEM_TABLE, ITEMS, USER_TABLE, USERS
from tfrs_logq.frequency import StreamingFrequency
from tfrs_logq.models import TwoTower

PARTS = slice(5), slice(5, 8)


def work(rank, folder):
    import torch

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model, own = towers.plain(), (USERS[PARTS[rank]], ITEMS[PARTS[rank]])
    logs = model.fit(*own, validation_data=own, verbose=0).history
    assert_allclose(to_numpy(model.frequency(ITEMS)), COUNTS[ITEMS] / 8)
    losses = np.concatenate([towers.rows(USER_TABLE[USERS[part]], ITEMS[part]) for part in PARTS])
    assert_allclose([*logs["loss"], *logs["val_loss"]], losses.mean(), rtol=1e-5)
    if rank == 0:
        ids = model.recommender(range(7), k=7).predict([0, 1], verbose=0)[1]
        assert_equal(ids, np.argsort(-USER_TABLE[:2] @ ITEM_TABLE.T))
        assert_equal(model.embed_queries([3]), USER_TABLE[[3]])

    # A Dense puts the model under DDP. Item 1 is the only one of rank 0, and a quarter of rank 1's.
    own = np.arange(4, dtype="int32"), np.int32([1, 2, 3, 4] if rank else [1] * 4)
    tower = towers.functional([keras.layers.Embedding(7, 3), keras.layers.Dense(3)])
    model = TwoTower(tower, keras.layers.Embedding(7, 3), StreamingFrequency(64))
    towers.trained(model, *own, epochs=3)
    assert_allclose(to_numpy(model.frequency([1], training=False)), 0.25 if rank else 1, 1e-3)
    assert not model.ddp_model.will_sync_module_buffers()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(work, (sys.argv[1],), 2, start_method="fork")
    print(json.dumps("agreed"))
