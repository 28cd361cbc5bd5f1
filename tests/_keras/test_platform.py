"""What the package says where its surroundings do not fit. `.ci/try-install` runs without TFRS."""

import configparser
import importlib
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from packaging.requirements import Requirement

from tfrs_logq import frequency, layers, metrics, sampling
from tfrs_logq._keras import platform

pytestmark = pytest.mark.both_keras

SERIES = tf.__version__.rpartition(".")[0]
FIX = f'pip install "tf-keras=={SERIES}.\\*"'


@pytest.mark.parametrize(
    "make",
    [
        frequency.ItemFrequency,
        frequency.StreamingFrequency,
        layers.RetrievalLoss,
        metrics.MeanLoss,
        lambda: sampling.CandidateQueue(1, 1),
    ],
)
def test_another_back_end_is_refused_on_construction(make, monkeypatch):
    monkeypatch.setattr(tf.keras.backend, "backend", lambda: "numpy")
    with pytest.raises(RuntimeError, match=r"got 'numpy'.*KERAS_BACKEND\"\] = \"tensorflow\""):
        make()


@pytest.mark.keras2
@pytest.mark.parametrize("version", ["2.1.0", None])
def test_a_mismatched_or_missing_tf_keras_is_refused_on_import(version, monkeypatch):
    if version is None:
        monkeypatch.setitem(sys.modules, "tf_keras", None)
    else:
        monkeypatch.setattr("tf_keras.__version__", version)
    with pytest.raises(ImportError, match=f"{version or 'importing it failed'}.*{FIX}"):
        importlib.reload(platform)


def test_without_tfrs_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_recommenders", None)
    assert not platform.can_import_tfrs()
    with pytest.raises(ImportError, match=f"{FIX}.*--no-deps tensorflow-recommenders"):
        platform.import_tfrs()


@pytest.mark.keras2
def test_with_tfrs_it_is_returned():
    assert platform.import_tfrs().__name__ == "tensorflow_recommenders"


@pytest.mark.keras2
@pytest.mark.parametrize("system", ["linux", "win32", "darwin"])
def test_tfrs_is_required_everywhere_but_on_macos(system):
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    listed = map(Requirement, setup["options"]["install_requires"].strip().splitlines())
    names = [r.name for r in listed if not r.marker or r.marker.evaluate({"sys_platform": system})]
    assert "tensorflow" in names
    assert ("tensorflow-recommenders" in names) == (system != "darwin")
