"""A PyTorch module whose `state_dict` holds each kind of state. Its layers have fixed names."""

import keras
import numpy as np
import torch

from tfrs_logq import frequency, layers

USERS, ITEMS = torch.tensor([0, 1, 2, 3, 3]), torch.tensor([1, 2, 0, 0, 4])


class KerasOwner(keras.Model):
    def __init__(self, counts):
        super().__init__(name="owner")
        items = keras.layers.Embedding(5, 3, name="items")
        self.head = layers.SampledSoftmax(items, counts, name="inner")

    def call(self, queries):
        return self.head(queries, ITEMS)


class Module(torch.nn.Module):
    """Unless `is_saved`, it has other counts and draws than the file."""

    def __init__(self, is_saved=False):
        super().__init__()

        def exact(name):
            ids, counts = (range(5), [5, 4, 3, 2, 1]) if is_saved else (range(3), [1, 1, 2])
            return frequency.ItemFrequency.from_counts(list(ids), counts, name=name)

        stream = frequency.StreamingFrequency(16, name="stream")
        stream(ITEMS if is_saved else USERS, training=True)
        mixed = {"negatives": "mixed", "num_uniform": 3, "seed": int(is_saved), "name": "mixed"}
        self.users = torch.nn.Embedding(4, 3)
        self.mixed = layers.SampledSoftmax(torch.nn.Embedding(5, 3), exact("counts"), **mixed)
        self.streaming = layers.SampledSoftmax(torch.nn.Embedding(5, 3), stream, name="streaming")
        self.owner = KerasOwner(exact("owned"))
        self()

    def forward(self):
        queries = self.users(USERS)
        heads = [head(queries, ITEMS, training=False) for head in (self.mixed, self.streaming)]
        return torch.stack([*heads, self.owner(queries)])


def save(path):
    module = Module(is_saved=True)
    state = {key: value.numpy().copy() for key, value in module.state_dict().items()}
    np.savez_compressed(path, **state, losses=module().detach().numpy())
