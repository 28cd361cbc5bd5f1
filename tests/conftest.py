import sys

import pytest

_IN_GRAPHS = ("tfrs_logq._core", "tfrs_logq.layers", "tfrs_logq.losses", "tfrs_logq.tasks")

TINY = {
    "small_scores": 0,
    "min_rows": 3,
    "max_rows": 3,
    "capacities": (24,),
    "few_widths": (4,),
    "min_merged": 0,
    "min_hardest": 4,
    "lanes": 2,
    "chunk_columns": 4,
}


def _use_limits(monkeypatch, **changes):
    from tfrs_logq._core.kernel import limits

    monkeypatch.setattr(limits, "for_device", lambda: limits.Limits(**{**TINY, **changes}))


@pytest.fixture
def small_tiles(monkeypatch):
    """Tiles of 3 rows by 4 columns, so that no test batch is a whole number of them."""
    _use_limits(monkeypatch, widths=(4,), compiles=False)


@pytest.fixture
def compiled_tiles(monkeypatch):
    """Tiles of 3 rows that span all the columns, under the kernel's own XLA."""
    _use_limits(monkeypatch, widths=(10, 32))


@pytest.fixture(scope="session")
def strategy():
    """One for the process: a second would reuse the first's collective keys, with other shapes."""
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(autouse=True)
def no_equality_operator_on_tensors(monkeypatch):
    """In a TF1 graph `==` compares identities, so it would drop a rule without any error."""
    import tensorflow as tf

    def guarded(operator):
        def compare(self, other):
            caller = sys._getframe(1).f_globals.get("__name__", "")
            assert not caller.startswith(_IN_GRAPHS), f"{caller} compares tensors with == or !="
            return operator(self, other)

        return compare

    for name in ("__eq__", "__ne__"):
        monkeypatch.setattr(tf.Tensor, name, guarded(getattr(tf.Tensor, name)))
