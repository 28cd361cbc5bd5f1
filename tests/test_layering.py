"""Imports point down the table in `docs/architecture.md`, and never up."""

import ast
from pathlib import Path

import pytest

import tfrs_logq

ROOT = Path(tfrs_logq.__file__).parent
TOP_DOWN = [
    {"__main__"},
    {"cli"},
    {"next_item"},
    {"models"},
    {"tasks", "layers", "losses", "metrics", "optimizers", "sampling", "frequency"},
    {"evaluation", "datasets", "serving", "counting"},
    {"_frequency"},
    {"_inputs"},
    {"_keras"},
    {"_search", "_served", "_files", "_baskets"},
    {"_checks"},
    {"_core"},
    {"_frameworks"},
    {"_arguments", "_optional", "_callers", "_spelling", "_version"},
]
LEVEL = {room: level for level, rooms in enumerate(TOP_DOWN) for room in rooms}
FRAMEWORKS = {"tensorflow", "jax", "torch", "keras", "tf_keras", "tensorflow_recommenders"}
FILES = sorted(set(ROOT.rglob("*.py")) - {ROOT / "__init__.py"})


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "A relative import would escape this test."
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def faults(room, source):
    for first, *rest in imports(source):
        if first == "tfrs_logq" and LEVEL[rest[0]] < LEVEL[room]:
            yield rest[0]
        is_public = first == "tfrs_logq" and not rest[0].startswith("_")
        if is_public and rest[0] != room and any(name.startswith("_") for name in rest[1:]):
            yield ".".join(rest)
        if first in FRAMEWORKS and room in ("_core", "_checks", "_inputs"):
            yield first
        if first in ("tensorflow", "jax", "torch") and room != "_frameworks":
            yield first
        if (
            first == "tfrs_logq"
            and room != "_frameworks"
            and FRAMEWORKS & set(rest[1:2]) - {"keras"}
        ):
            yield rest[1]
    if room == "_core":
        yield from (word for word in ("under_xla", "xp.known") if word in source)


def test_every_file_keeps_to_its_room():
    found = {
        str(path): list(
            faults(path.relative_to(ROOT).parts[0].removesuffix(".py"), path.read_text())
        )
        for path in FILES
    }
    assert len(found) > 50
    assert {path: names for path, names in found.items() if names} == {}


def definitions(path):
    """Each public name that a file defines, with its statement."""
    found = {}
    for node in ast.parse(path.read_text() if path.exists() else "").body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.AnnAssign):
            found[ast.unparse(node.target)] = node
        elif isinstance(node, ast.Assign):
            found.update(dict.fromkeys(map(ast.unparse, node.targets), node))
    return {name: node for name, node in found.items() if not name.startswith("_")}


def code_of(node):
    """The body of a function or a class without its docstring, or the value of an assignment."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return node.value and ast.unparse(node.value)
    return ast.unparse(node.body[1:] if ast.get_docstring(node) else node.body)


def parameters(function):
    return [argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)]


# Only TensorFlow has strings and ragged ids, and on JAX no shape depends on the data.
NEVER_CALLED = {
    "tensorflow": set(),
    "jax": {"ids.dense_index", "ids.pack_strings", "ids.unpack_strings", "ids.unique"},
    "torch": {"ids.dense_index", "ids.pack_strings", "ids.unpack_strings"},
}


@pytest.mark.parametrize("framework", NEVER_CALLED)
def test_a_framework_states_all_that_has_no_default_and_repeats_none(framework):
    missing, repeated, mismatched = set(), set(), set()
    for path in (ROOT / "_frameworks" / "common").glob("*.py"):
        own = definitions(ROOT / "_frameworks" / framework / path.name)
        for name, default in definitions(path).items():
            title, override = f"{path.stem}.{name}", own.get(name)
            if override is None:
                if code_of(default) is None:
                    missing.add(title)
            elif code_of(override) == code_of(default):
                repeated.add(title)
            elif isinstance(default, ast.FunctionDef) and isinstance(override, ast.FunctionDef):
                # Callers are checked against the default. An override may take more after those.
                wanted, taken = parameters(default), parameters(override)
                if taken[: len(wanted)] != wanted:
                    mismatched.add(title)
    assert (missing, repeated, mismatched) == (NEVER_CALLED[framework], set(), set())


@pytest.mark.parametrize(
    "source",
    [
        "import tensorflow as tf",
        "def f():\n    from tfrs_logq._keras import base",
        "from tfrs_logq import frequency",
        "xp.under_xla()",
        "from tfrs_logq._frameworks.jax import arrays",
    ],
)
def test_a_fault_in_the_core_is_seen(source):
    assert list(faults("_core", source))


@pytest.mark.parametrize(
    "source",
    ["from tfrs_logq.layers._sampled import SampledSoftmax", "from tfrs_logq.datasets import _ids"],
)
def test_a_reach_into_another_public_rooms_private_file_is_seen(source):
    assert list(faults("models", source))
