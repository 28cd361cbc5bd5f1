import os
import sys

import pytest

_IN_GRAPHS = tuple(
    f"tfrs_logq.{room}" for room in ("_core", "_inputs", "layers", "losses", "tasks")
)


def _use_tiles(monkeypatch, compiles):
    from tfrs_logq._frameworks import launch
    from tfrs_logq._frameworks.common.launch import TileSizes

    sizes = TileSizes(0, block_scores=12, tile_bytes=0, min_rows=3, max_rows=3, alignment=1)
    if os.environ["KERAS_BACKEND"] != "tensorflow":
        monkeypatch.setattr(launch, "tile_sizes", lambda *_: sizes)
        return
    rows, columns = (24, 2**10), (*range(4, 40, 4), 2**10)
    device = launch.Device(sizes, 2, compiles, rows, columns, columns)
    monkeypatch.setattr(launch, "device_of", lambda x: device)


@pytest.fixture
def small_tiles(monkeypatch):
    """Blocks of 3 rows by 4 columns, so that no test batch is a whole number of them."""
    _use_tiles(monkeypatch, compiles=False)


@pytest.fixture
def compiled_tiles(monkeypatch):
    """The same under the kernel's own XLA."""
    _use_tiles(monkeypatch, compiles=True)


@pytest.fixture
def wide():
    """64-bit numbers, which JAX has only when asked."""
    from tests import frameworks

    with frameworks.float64():
        yield


@pytest.fixture(scope="session")
def strategy():
    """One for the process: a second would reuse the first's collective keys, with other shapes."""
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(autouse=True)
def no_equality_operator_on_tensors(monkeypatch):
    """In a TF1 graph `==` compares identities, so it would drop a rule without any error."""
    if os.environ["KERAS_BACKEND"] != "tensorflow":
        return
    import tensorflow as tf

    def guarded(operator):
        def compare(self, other):
            caller = sys._getframe(1).f_globals.get("__name__", "")
            assert not caller.startswith(_IN_GRAPHS), f"{caller} compares tensors with == or !="
            return operator(self, other)

        return compare

    for name in ("__eq__", "__ne__"):
        monkeypatch.setattr(tf.Tensor, name, guarded(getattr(tf.Tensor, name)))
