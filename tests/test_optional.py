"""What works where Keras, or its back end, is not installed."""

import pytest

from tests.workflows.processes import run_python

WITHOUT = """
import json, os, sys
os.environ.pop("TF_USE_LEGACY_KERAS", None)
os.environ["KERAS_BACKEND"] = "tensorflow"
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
import tfrs_logq
from tfrs_logq import *
from tfrs_logq.evaluation import *

def error(function):
    try:
        function()
    except ImportError as problem:
        return str(problem)

print(json.dumps([
    top_k([[1]] * 20, [[1], [2], [2]], 1, [[0, 1]])[1][:2, 0].tolist(),
    evaluate([[1]], [[3], [2]], [[0, 1]])["mrr@20"],
    error(lambda: tfrs_logq.layers),
    error(lambda: evaluation.EvaluateRanking),
]))
"""


@pytest.mark.parametrize(
    ("absent", "named"),
    [("keras tensorflow jax scipy pandas", "keras"), ("tensorflow", "tensorflow")],
)
def test_evaluation_runs_and_the_rest_says_what_to_install(absent, named):
    rows, mrr, *errors = run_python("-c", WITHOUT, absent)
    assert (rows, mrr) == ([2, 1], 0.5)
    assert all(f"needs Keras and a back end, but {named!r} is not" in error for error in errors)
