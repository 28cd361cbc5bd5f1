"""A plain PyTorch loop, with `torch.nn` towers."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import reference
from tests.frameworks import keras
from tests.workflows.processes import run_python
from tfrs_logq import layers, losses
from tfrs_logq.frequency import ItemFrequency, StreamingFrequency

pytestmark = pytest.mark.backends("torch")


def make():
    import torch

    torch.manual_seed(0)
    head = layers.SampledSoftmax(torch.nn.Embedding(4, 8), StreamingFrequency(32))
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


def test_a_released_state_dict_loads():
    import torch

    from tests.workflows import state_dict

    stored = dict(np.load(Path(state_dict.__file__).parent / "fixtures" / "state_dict.npz"))
    module, expected = state_dict.Module(), stored.pop("losses")
    module.load_state_dict({key: torch.tensor(value) for key, value in stored.items()})
    assert_allclose(module().detach(), expected, 1e-6)


def keras_head(counts):
    tower = keras.Sequential([keras.layers.Embedding(4, 3), keras.layers.Dense(2)])
    options = {"negatives": "mixed", "num_uniform": 2, "temperature": keras.Variable(0.5)}
    return layers.SampledSoftmax(tower, counts, **options)


def test_a_state_dict_fits_a_fresh_layer_whatever_its_names_and_counts():
    import torch

    saved = keras_head(ItemFrequency.from_counts(range(4), [4, 3, 2, 1]))
    fresh, state = keras_head(ItemFrequency()), saved.state_dict()
    assert state.keys() == fresh.state_dict().keys()
    fresh.load_state_dict(state)
    assert fresh(torch.eye(2), [0, 3]) == saved(torch.eye(2), [0, 3])
    for lost in "weights.0", "_frequency._stored.":
        with pytest.raises(RuntimeError, match="Missing key"):
            fresh.load_state_dict({key: value for key, value in state.items() if lost not in key})


def test_the_distributed_checkpoint_api_carries_the_counts():
    import torch
    from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

    saved, fresh = (torch.nn.ModuleList([StreamingFrequency(32)]) for _ in range(2))
    saved[0]([1, 1, 1, 2], training=True)
    set_model_state_dict(fresh, get_model_state_dict(saved))
    assert fresh[0]([1], training=False).item() == pytest.approx(0.75)


def test_casting_and_unfreezing_leave_the_counts_alone():
    import torch

    model, table = make(), StreamingFrequency(32, half_life=1e12)
    model["table"] = table
    table([1] * 1001 + [2] * 1000, training=True)
    model.to(torch.bfloat16).requires_grad_()
    assert table([1], training=False).item() == pytest.approx(1001 / 2001, 1e-6)
    assert {p.dtype for p in model.parameters()} == {torch.bfloat16}
    ids = torch.arange(4)
    assert model["head"](model["users"](ids), ids, training=True).isfinite()


@pytest.mark.parametrize("nested", [False, True])
def test_each_module_keeps_its_mode(nested):
    import torch

    norm, frozen = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2)
    tower = torch.nn.Sequential(torch.nn.Embedding(4, 2), norm, frozen)
    wrapped = keras.Sequential([keras.layers.TorchModuleWrapper(tower)]) if nested else tower
    frozen.eval()
    head = layers.SampledSoftmax(wrapped, None)

    def batches_seen(**mode):
        head(torch.eye(2), [0, 3], **mode)
        return norm.num_batches_tracked.item(), frozen.num_batches_tracked.item()

    assert batches_seen() == (1, 0)
    assert batches_seen(training=True) == (2, 0)
    assert batches_seen(training=False) == (2, 0)
    assert (norm.training, frozen.training) == (True, False)
    head.eval()
    assert batches_seen() == (2, 0) and not norm.training


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("kind", ["batch", "all", "mixed", "streaming"])
def test_a_checkpoint_round_the_layer_gives_the_same_gradient_or_raises(kind, reentrant):
    import torch
    from torch.utils.checkpoint import checkpoint

    table = ItemFrequency.from_counts(range(4), [4, 3, 2, 1])
    head = layers.SampledSoftmax(
        torch.nn.Embedding(4, 2),
        StreamingFrequency(8) if kind == "streaming" else table,
        negatives="batch" if kind == "streaming" else kind,
        num_uniform=2 if kind == "mixed" else None,
    )

    def loss(queries):
        return head(queries, [0, 3], training=True)

    plain, repeated = (torch.eye(2, requires_grad=True) for _ in range(2))
    loss(plain).backward()
    value = checkpoint(loss, repeated, use_reentrant=reentrant)
    if kind in ("mixed", "streaming"):
        with pytest.raises(ValueError, match="checkpoint inside the tower"):
            value.backward()
    else:
        value.backward()
        assert torch.equal(plain.grad, repeated.grad)


def test_parameters_train_as_temperature_and_in_a_loss():
    import torch

    class Scaled(losses.RowLoss):
        def row_loss(self, rows):
            return self.scale * (rows.log_sum - rows.positive)

    loss, temperature = Scaled(), torch.nn.Parameter(torch.tensor(0.5))
    loss.scale = torch.nn.Parameter(torch.tensor(3.0))
    layer = layers.RetrievalLoss(loss, temperature=temperature)
    layer(torch.eye(2), torch.eye(2)).backward()
    # The loss is -2 * scale / temperature.
    assert sorted(p.grad.item() for p in layer.parameters()) == pytest.approx([-4, 24])
    assert len(layer.trainable_weights) == 2
    with pytest.raises(ValueError, match="would never train"):
        layers.RetrievalLoss(temperature=2 * temperature)


def test_a_padding_index_is_the_padding_id():
    import torch

    tower = torch.nn.Embedding.from_pretrained(torch.zeros(4, 2), padding_idx=0)
    for given in (tower, torch.nn.Sequential(tower)):
        value = layers.SampledSoftmax(given, None)(torch.zeros(3, 2), [1, 0, 2])
        assert value.item() == pytest.approx(2 * np.log(2))


def test_autocast_rounds_no_score():
    import torch

    queries, items = np.random.default_rng(0).normal(size=(2, 9, 5)).astype("float32")
    with torch.autocast("cpu", torch.bfloat16):
        value = layers.RetrievalLoss()(torch.tensor(queries), torch.tensor(items))
    assert_allclose(value, reference.row_losses("logq", queries, items).sum(), rtol=1e-6)


@pytest.mark.slow
def test_two_processes_under_ddp_score_against_all_candidates(tmp_path):
    assert run_python("-m", "tests._frameworks.ddp", tmp_path) == ["logq", "bilateral"]
