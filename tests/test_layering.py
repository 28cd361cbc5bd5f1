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
    {"evaluation", "datasets", "serving"},
    {"_inputs"},
    {"_keras"},
    {"_checks"},
    {"_core"},
    {"_frameworks"},
    {"_arguments", "_optional", "_callers", "_version"},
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


def test_the_frameworks_have_the_same_files_and_mypy_checks_each():
    def names(folder):
        return {path.stem for path in (ROOT / "_frameworks" / folder).glob("*.py")} - {"__init__"}

    assert names("tensorflow") == names("jax") == names("torch")
    assert names("protocol") - {"conformance"} == names("jax") - {"private"}
    checked = (ROOT / "_frameworks" / "protocol" / "conformance.py").read_text()
    assert [
        n
        for n in names("jax") - {"private"}
        if f"[jax_{n}, tensorflow_{n}, torch_{n}]" not in checked
    ] == []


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
