"""What importing the package gives, and what it leaves alone."""

import importlib

import pytest

import tfrs_logq
from tests.workflows import toy
from tests.workflows.processes import run_python

SURFACE = {
    "frequency": ["ItemFrequency", "StreamingFrequency"],
    "layers": ["IdEmbedding", "RetrievalLoss", "SampledSoftmax", "TopK"],
    "losses": ["BilateralSoftmax", "LogQSoftmax", "NoPositiveSoftmax", "RefinedSoftmax", "RowLoss"],
    "metrics": ["MeanLoss", "RobustnessRadius"],
    "models": ["SequenceEncoder", "TwoTower", "warm_start"],
    "next_item": ["Report", "Settings", "Trained", "fit", "recommend_to_all"],
    "optimizers": ["LazyAdam"],
    "sampling": ["CandidateQueue", "MixedNegatives", "batch_by_length", "group_by_query"],
    **({} if toy.IS_KERAS_3 else {"tasks": ["Retrieval"]}),
}
WITHOUT_KERAS = ["counting", "datasets", "evaluation", "serving"]

IMPORT = """
import json, logging, os, random, sys
import numpy as np, tensorflow as tf
from tensorflow.python.eager import context

def settings():
    return {
        "environment": dict(os.environ),
        "seeds": [hash(random.getstate()), np.random.get_state()[1].tolist()],
        "draws": [np.random.get_state()[2], context.global_seed()],
        "levels": [logging.getLogger(name).level for name in (None, "tensorflow", "absl")],
        "policy": tf.keras.mixed_precision.global_policy().name,
        "devices are fixed": context.context()._initialized,
    }

tf.keras.layers
before = settings()
import tfrs_logq
loaded_tfrs = "tensorflow_recommenders" in sys.modules
from tfrs_logq import *
print(json.dumps([[name for name, now in settings().items() if now != before[name]], loaded_tfrs]))
"""


@pytest.mark.both_keras
def test_the_modules():
    assert sorted(tfrs_logq.__all__) == sorted([*SURFACE, *WITHOUT_KERAS])
    assert not hasattr(tfrs_logq, "task")


@pytest.mark.parametrize("module", SURFACE)
def test_the_names_in_a_module(module):
    assert sorted(getattr(tfrs_logq, module).__all__) == SURFACE[module]


@pytest.mark.slow
@pytest.mark.both_keras
def test_importing_changes_no_setting_and_leaves_tfrs_for_later():
    assert run_python("-c", IMPORT) == [[], False]


@pytest.mark.keras3
def test_tasks_under_keras_3_gives_the_fix():
    message = r'os.environ\["TF_USE_LEGACY_KERAS"\] = "1".*layers\.RetrievalLoss'
    with pytest.raises(ImportError, match=message):
        _ = tfrs_logq.tasks
    with pytest.raises(ImportError, match=message):
        importlib.import_module("tfrs_logq.tasks")


WITHOUT = """
import json, sys

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name in sys.argv[1:]:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
"""

USE_WITHOUT_KERAS = """
import tfrs_logq
from tfrs_logq.evaluation import *

best = top_k([[1.0]] * 40, [[1.0], [3.0], [2.0]], 2)[1][-1].tolist()
errors = []
for owner, name in [(tfrs_logq, "layers"), (tfrs_logq.evaluation, "EvaluateRanking")]:
    try:
        getattr(owner, name)
    except ImportError as error:
        errors.append(str(error))
if "scipy" not in sys.argv:
    from tfrs_logq import *
    import pandas
    frame = pandas.DataFrame({"user": ["ann", "bo"], "item": ["tea", "jam"]})
    assert datasets.load(frame).num_items == 2
print(json.dumps([best, errors]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "absent",
    [
        ["keras", "tensorflow", "jax", "torch", "scipy", "pandas"],
        ["keras", "tensorflow", "jax", "torch"],
        ["tensorflow"],
    ],
    ids=["NumPy alone", "no Keras", "no back end"],
)
def test_the_numpy_modules_need_no_keras(absent, monkeypatch):
    monkeypatch.delenv("TF_USE_LEGACY_KERAS", raising=False)
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    best, errors = run_python("-c", WITHOUT + USE_WITHOUT_KERAS, *absent)
    assert best == [1, 2]
    cause = f"needs Keras and a back end, but {absent[0]!r} is not installed"
    assert [error.split(". ")[0] for error in errors] == [
        f"tfrs_logq.layers {cause}",
        f"EvaluateRanking {cause}",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("part", ["keras.src", "absl"])
def test_a_broken_keras_is_not_taken_for_a_missing_one(part, monkeypatch):
    monkeypatch.delenv("TF_USE_LEGACY_KERAS", raising=False)
    with pytest.raises(AssertionError, match=f"No module named '{part}'"):
        run_python("-c", WITHOUT + "import tfrs_logq", part)
