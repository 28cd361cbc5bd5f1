import pytest


@pytest.fixture
def is_sparse(monkeypatch):
    """Of each gradient that LazyAdam has added to a weight."""
    from tfrs_logq._keras.tables import framework

    found, add = set(), framework.add

    def noting(weight, rows, values):
        found.add(rows is not None)
        add(weight, rows, values)

    monkeypatch.setattr(framework, "add", noting)
    return found
