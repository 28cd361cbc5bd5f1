"""Chooses the Keras version for a test run, which has to happen before TensorFlow loads."""

import os
from pathlib import Path

_TASKS = Path(__file__).parent / "tfrs_logq" / "tasks.py"


def pytest_addoption(parser):
    parser.addoption("--keras", choices=["2", "3"], default="2", help="what tf.keras is")


def pytest_configure(config):
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    if config.getoption("keras") == "2":
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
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
    return True if collection_path == _TASKS and config.getoption("keras") == "3" else None


def pytest_collection_modifyitems(config, items):
    other = "keras2" if config.getoption("keras") == "3" else "keras3"
    config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]
