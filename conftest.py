"""Chooses Keras's version and back end for a test run, which has to happen before they load."""

import os
from pathlib import Path

_TASKS = Path(__file__).parent / "tfrs_logq" / "tasks.py"


def pytest_addoption(parser):
    parser.addoption("--keras", choices=["2", "3"], default="2", help="what tf.keras is")


def pytest_configure(config):
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    if config.getoption("keras") == "2":
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    # The tests' arrays are tiny: optimising machine code for them takes longer than running it.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    import tensorflow as tf
    from hypothesis import HealthCheck, settings

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    return True if collection_path == _TASKS and config.getoption("keras") != "2" else None


def _runs(item, keras):
    marks = {mark.name for mark in item.iter_markers()}
    if keras == "2":
        return "keras3" not in marks
    return "keras2" not in marks and bool(marks & {"keras3", "both_keras"})


def pytest_collection_modifyitems(config, items):
    keras = config.getoption("keras")
    config.hook.pytest_deselected(items=[item for item in items if not _runs(item, keras)])
    items[:] = [item for item in items if _runs(item, keras)]
