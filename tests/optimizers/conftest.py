import pytest


@pytest.fixture
def is_sparse(monkeypatch):
    """Of each gradient that LazyAdam has applied to a table."""
    from tfrs_logq._keras.tables import framework

    found, put = set(), framework.put

    def noting(weight, rows, values):
        if len(weight.shape) == 2:
            found.add(rows is not None)
        put(weight, rows, values)

    monkeypatch.setattr(framework, "put", noting)
    return found
