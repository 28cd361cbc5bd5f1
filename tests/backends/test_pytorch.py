"""A plain PyTorch loop, with `torch.nn` towers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import reference
from tests.workflows.processes import run_python
from tfrs_logq import layers
from tfrs_logq.frequency import StreamingFrequency

pytestmark = pytest.mark.backends("torch")


def make():
    import torch

    torch.manual_seed(0)
    head = layers.SampledSoftmax(
        torch.nn.Embedding(4, 8), StreamingFrequency(32, name="counts"), name="head"
    )
    return torch.nn.ModuleDict({"users": torch.nn.Embedding(4, 8), "head": head})


def test_it_trains_both_towers_and_its_state_dict_holds_the_counts():
    import torch

    def loss(model, training):
        return model["head"](model["users"](ids), (ids + 1) % 4, training=training)

    model, ids = make(), torch.tensor([0, 1, 2, 3, 3])
    before = [p.clone() for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(30):
        optimizer.zero_grad()
        loss(model, True).backward()
        optimizer.step()
    after = [p for p in model.parameters() if p.requires_grad]
    assert [torch.equal(*pair) for pair in zip(before, after, strict=True)] == [False, False]
    other = make()
    other.load_state_dict(model.state_dict())
    with torch.inference_mode():
        assert loss(other, False) == loss(model, False) < 0.01


def test_autocast_rounds_no_score():
    import torch

    queries, items = np.random.default_rng(0).normal(size=(2, 9, 5)).astype("float32")
    with torch.autocast("cpu", torch.bfloat16):
        value = layers.RetrievalLoss()(torch.tensor(queries), torch.tensor(items))
    assert_allclose(value, reference.row_losses("logq", queries, items).sum(), rtol=1e-6)


@pytest.mark.slow
def test_two_processes_under_ddp_score_against_all_candidates(tmp_path):
    assert run_python("-m", "tests.backends.ddp", tmp_path) == ["logq", "bilateral"]
