"""A call written against any release still binds as it did."""

import functools
import inspect
from inspect import Parameter
from pathlib import Path

import pytest

import tfrs_logq

LINES = (Path(__file__).parent / "fixtures" / "signatures.txt").read_text().splitlines()
RELEASED = [line for line in LINES if not line.startswith("#")]
# Merging changes no result, so its default may follow what is fastest.
LATER_DEFAULTS = {"merge_duplicates": "auto"}


def positional(parameters):
    return [name for name, p in parameters.items() if p.kind == Parameter.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line.partition("(")[0])
def test_a_released_signature_holds(line):
    path, _, rest = line.partition("(")
    module, name, *_ = parts = path.split(".")
    assert name in getattr(tfrs_logq, module).__all__
    found = functools.reduce(getattr, parts, tfrs_logq)
    if not rest:
        return
    then = inspect.signature(eval(f"lambda {rest[:-1]}: None")).parameters
    now = inspect.signature(found).parameters

    assert positional(now)[: len(positional(then))] == positional(then)
    for name, released in then.items():
        assert now[name].kind in (released.kind, Parameter.POSITIONAL_OR_KEYWORD), name
        if released.default is not Parameter.empty:
            assert now[name].default in (
                released.default,
                LATER_DEFAULTS.get(name, released.default),
            )
    for name in now.keys() - then.keys():
        is_optional = now[name].default is not Parameter.empty
        assert is_optional or now[name].kind == Parameter.VAR_KEYWORD, name
