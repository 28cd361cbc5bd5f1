"""Chooses Keras's version and back end for a test run, which has to happen before they load."""

import gc
import os
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

_ROOT = Path(__file__).parent
EVERY_BACKEND = (
    "tests/_frameworks/test_",
    "tests/cli",
    "tests/frequency",
    "tests/models",
    "tests/next_item",
    "tests/sampling",
    "tests/optimizers",
    "tests/_core/test_edges.py",
    "tests/_core/test_kernel.py",
    "tests/_core/test_pooling.py",
    "tests/evaluation/test_callback.py",
    "tests/evaluation/test_metrics.py",
    "tests/examples/test_notebooks.py",
    "tests/test_docs.py",
    "tests/test_losses.py",
    "tests/test_metrics.py",
    "tests/layers/test_id_embedding.py",
    "tests/layers/test_other_losses.py",
    "tests/layers/test_padding.py",
    "tests/test_row_loss.py",
    "tests/layers/test_top_k.py",
)


def pytest_addoption(parser):
    parser.addoption("--keras", choices=["2", "3"], default="2", help="what tf.keras is")
    parser.addoption(
        "--backend",
        choices=["tensorflow", "jax", "torch"],
        default="tensorflow",
        help="JAX and PyTorch run the files in EVERY_BACKEND, under Keras 3",
    )


def pytest_configure(config):
    backend = os.environ["KERAS_BACKEND"] = config.getoption("backend")
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    if backend == "tensorflow" and config.getoption("keras") == "2":
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    # The tests' arrays are tiny: optimising machine code for them takes longer than running it.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
    # These halve JAX's time. An XLA that does not know them, such as TensorFlow's, would abort.
    if backend == "jax" and version("jaxlib").startswith("0.10.") and not find_spec("tensorflow"):
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
        os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"
    # Two workers share two cores, where spare threads only wait for each other.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Traced graphs are millions of objects, which the collector would walk again and again.
    gc.set_threshold(200_000, 20, 50)
    os.environ["JAX_NUM_CPU_DEVICES"] = "4"
    if backend == "tensorflow":
        import tensorflow as tf

        cpu, two = (
            tf.config.list_physical_devices("CPU")[0],
            [tf.config.LogicalDeviceConfiguration()] * 2,
        )
        tf.config.set_logical_device_configuration(cpu, two)
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    path = collection_path.relative_to(_ROOT) if collection_path.is_relative_to(_ROOT) else None
    if path is None or collection_path.is_dir():
        return None
    if config.getoption("backend") != "tensorflow":
        return None if path.as_posix().startswith(EVERY_BACKEND) else True
    is_other_framework = path.name == "state_dict.py" or (
        "_frameworks" in path.parts and bool({"common", "jax", "torch"} & set(path.parts))
    )
    needs_keras_2 = path.name == "tasks.py" and config.getoption("keras") != "2"
    return is_other_framework or needs_keras_2 or None


def _runs(item, config):
    marks, backend = {mark.name for mark in item.iter_markers()}, config.getoption("backend")
    if (only := item.get_closest_marker("backends")) and backend not in only.args:
        return False
    if backend != "tensorflow":
        return "keras2" not in marks
    if config.getoption("keras") == "2":
        return "keras3" not in marks
    return "keras2" not in marks and bool(marks & {"keras3", "both_keras"})


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _runs(item, config)])
    items[:] = [item for item in items if _runs(item, config)]
