import importlib

import pytest


@pytest.fixture
def read(tmp_path):
    # pytest may load this file before it has chosen Keras's version, which an import would fix.
    from tfrs_logq.datasets import load

    def write_and_load(content, name="log.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, **options)

    return write_and_load


@pytest.fixture
def read_parquet(read):
    try:
        importlib.import_module("pyarrow")
    except ImportError as error:
        pytest.skip(str(error))
    return lambda frame, **options: read(frame.to_parquet(), "log.parquet", **options)
