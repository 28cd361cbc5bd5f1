"""Two `gloo` processes with batches of unequal size, against the reference on the whole batch."""

import json
import sys

import numpy as np

from tests import reference
from tests.problems import BILATERAL, make_loss
from tfrs_logq.layers import RetrievalLoss

LOSSES = ["logq", "bilateral"]
_random = np.random.default_rng(0)
TABLE, Q = _random.normal(size=(12, 4)), _random.uniform(0.01, 0.3, 12)
USERS, ITEMS = np.array([0, 1, 2, 1, 3, 4, 0]), np.array([5, 6, 7, 5, 8, 9, 6, 10, 11])
# Each has one extra candidate.
ROWS, COLUMNS = ([0, 1, 2], [3, 4, 5, 6]), ([0, 1, 2, 7], [3, 4, 5, 6, 8])


def whole(loss, table):
    given = {"q": Q[ITEMS], "ids": ITEMS, "query_ids": USERS, "remove_hits": True, **BILATERAL}
    return reference.row_losses(loss, table[USERS], table[ITEMS], **given)


def work(rank, folder):
    import torch

    class Model(torch.nn.Module):
        def __init__(self, loss):
            super().__init__()
            self.table = torch.nn.Parameter(torch.tensor(TABLE))
            self.head = RetrievalLoss(loss, remove_accidental_hits=True, cross_replica=True)

        def forward(self, users, items):
            embeddings = self.table[users], self.table[items]
            return self.head(*embeddings, None, Q[items], items, query_ids=users)

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    direction = _random.normal(size=TABLE.shape)
    for loss in LOSSES:
        model = torch.nn.parallel.DistributedDataParallel(Model(make_loss(loss)))
        value = model(USERS[ROWS[rank]], ITEMS[COLUMNS[rank]])
        value.backward()
        np.testing.assert_allclose(value.item(), whole(loss, TABLE)[ROWS[rank]].sum())
        slope = reference.slope(lambda x, loss=loss: whole(loss, x).sum(), TABLE, direction)
        # DDP takes the mean of the processes' gradients.
        np.testing.assert_allclose(
            2 * np.sum(model.module.table.grad.numpy() * direction), slope, 1e-6
        )
    # A model that outlives the group frees it under the GIL, for which a gloo thread may wait.
    del model, value
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    import os

    import torch

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(work, (sys.argv[1],), 2, start_method="fork")
    print(json.dumps(LOSSES))
