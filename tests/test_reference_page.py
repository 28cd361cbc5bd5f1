"""The reference page gives every public name, with the signature that the code has."""

import ast
import inspect
import operator
import re
from pathlib import Path

import pytest

import tfrs_logq

TEXT = (Path(__file__).parent.parent / "docs" / "reference.md").read_text()
NAMES = [
    f"{module}.{name}"
    for module in tfrs_logq.__all__
    for name in getattr(tfrs_logq, module).__all__
    if name != "Recommender"  # Only `serving.load` makes one.
]


def documented(name):
    (arguments,) = re.findall(rf"`{re.escape(name)}(\([^`]*\))`", TEXT)
    function = ast.parse(f"def function{arguments}: ...")
    scope = {}
    exec(compile(function, "reference.md", "exec"), scope)
    return scope["function"]


def parameters(function):
    every = inspect.signature(function).parameters.values()
    return [
        # A dataclass shows the default of a dict field as "<factory>".
        (p.name, p.kind, {} if repr(p.default) == "<factory>" else p.default)
        for p in every
        if p.kind != p.VAR_KEYWORD and p.name[0] != "_"
    ]


@pytest.mark.parametrize("name", NAMES)
def test_the_signature(name):
    module, member = name.split(".")
    thing = getattr(getattr(tfrs_logq, module), member)
    has_init = inspect.isclass(thing) and not issubclass(thing, tuple)
    actual = parameters(thing.__init__)[1:] if has_init else parameters(thing)
    assert parameters(documented(name)) == actual


@pytest.mark.parametrize(
    "name",
    [
        "tasks.Retrieval.call",
        "layers.RetrievalLoss.call",
        "layers.SampledSoftmax.call",
        "layers.TopK.call",
        "models.TwoTower.embed_queries",
        "models.TwoTower.embed_items",
        "models.TwoTower.recommender",
        "serving.Recommender.recommend",
        "serving.Recommender.recommend_batch",
        "serving.Recommender.similar",
        "serving.Recommender.among",
    ],
)
def test_a_method(name):
    method = operator.attrgetter(name)(tfrs_logq)
    assert parameters(documented(name.split(".", 1)[1])) == parameters(method)[1:]
