"""Runs the Python in the README and the docs, and checks its results and what they point to."""

import importlib
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import doc_checks, frameworks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
on = pytest.mark.backends
# A block's first line may name what it needs. The blocks after it go on in the same program.
NEEDS = {
    "TF_USE_LEGACY_KERAS=1": [pytest.mark.keras2],
    "KERAS_BACKEND=jax": [on("jax")],
    "KERAS_BACKEND=torch": [on("torch")],
}
# Programs that name nothing run under Keras 3. Those that train for long take one back end each.
BACKENDS = {
    "first-model": ("tensorflow", "jax", "torch"),
    "own-model": ("tensorflow", "jax", "torch"),
    "command": ("torch",),
    "new-items": ("torch",),
    "retraining": ("torch",),
    "sequences": ("jax",),
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def programs(page):
    found, need = {}, "keras3"
    for block in blocks(page, "python"):
        if named := re.match(r"# Needs (\w+=\w+)", block):
            need = named[1]
        elif page.name == "README.md":  # Its blocks stand alone.
            need = "keras3"
        found.setdefault(need, []).append(block)
    default = [pytest.mark.keras3, on(*BACKENDS.get(page.stem, ["tensorflow"]))]
    for need, program in found.items():
        name = f"{page.stem}_{need.split('=')[-1].replace('1', 'tfrs')}".lower().replace("-", "_")
        marks = default if need == "keras3" else NEEDS[need]
        marks = [*marks, pytest.mark.slow] if page.stem == "from-tfrs" else marks
        yield pytest.param(name.removesuffix("_keras3"), program, id=name, marks=marks)


def run(name, program, folder):
    """The program's variables as they stood after each block."""
    code = "".join(block + "_snapshots.append(dict(globals()))\n" for block in program)
    # A file, because AutoGraph reads the source of what it converts.
    (folder / f"page_{name}.py").write_text("_snapshots = []\n" + code)
    module = importlib.import_module(f"page_{name}")
    return [SimpleNamespace(**variables) for variables in module._snapshots]


PROGRAMS = [program for page in PAGES for program in programs(page)]


@pytest.mark.parametrize(("name", "program"), PROGRAMS)
def test_python_blocks_give_the_right_results(name, program, tmp_path, monkeypatch, request):
    check = getattr(doc_checks, "check_" + name, None)
    assert check or re.search(r"(?m)^assert ", "".join(program)), "Nothing can fail."
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    getattr(doc_checks, "prepare_" + name, lambda: None)()
    if frameworks.NAME == "tensorflow":
        # Two replicas, where a page's own strategy would find one device.
        strategy = request.getfixturevalue("strategy")
        monkeypatch.setattr("tensorflow.distribute.MirroredStrategy", lambda: strategy)
    snapshots = run(name, program, tmp_path)
    if check:
        check(*snapshots)


@pytest.mark.keras2
def test_every_check_has_its_program():
    checks = {name.removeprefix("check_") for name in dir(doc_checks) if name.startswith("check_")}
    assert checks <= {program.values[0] for program in PROGRAMS}


@pytest.mark.keras2
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_scripts_exist(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\((?!http|#)([^)#]+)", text)]
    scripts = [ROOT / script for script in re.findall(r"\b((?:examples|benchmarks)/\w+\.py)", text)]
    assert [path for path in links + scripts if not path.exists()] == []


@pytest.mark.keras2
def test_ci_runs_the_readmes_test_command():
    (command,) = (line for line in blocks(PAGES[0], "sh")[0].splitlines() if "pytest" in line)
    for part in command.split("#")[0].strip().split(" && "):
        assert part in (ROOT / ".ci" / "run").read_text().replace(" --quiet", "")
