"""Runs the Python in the README and the docs, and checks its results and what they point to."""

import importlib
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests import doc_checks, frameworks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Other pages run under Keras 2 alone. Those that train for long take one back end each.
KERAS_MARKS = {
    "keras.md": [pytest.mark.both_keras, pytest.mark.backends("tensorflow")],
    "keras-rs.md": [pytest.mark.slow, pytest.mark.backends("jax")],
    "mining.md": [pytest.mark.slow, pytest.mark.keras3, pytest.mark.backends("tensorflow")],
    "new-items.md": [pytest.mark.slow, pytest.mark.backends("torch")],
    "sequences.md": [pytest.mark.slow, pytest.mark.backends("jax")],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(page, folder):
    """The page's variables as they stood after each block."""
    snapshot = "_snapshots.append(dict(globals()))\n"
    code = "".join(block + snapshot for block in blocks(page, "python"))
    # A file, because AutoGraph reads the source of what it converts.
    (folder / f"page_{page.stem}.py").write_text("_snapshots = []\n" + code)
    module = importlib.import_module(f"page_{page.stem}")
    return [SimpleNamespace(**variables) for variables in module._snapshots]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page,
            id=page.name,
            marks=KERAS_MARKS.get(page.name, pytest.mark.keras2),
        )
        for page in PAGES
        if blocks(page, "python")
    ],
)
def test_python_blocks_give_the_right_results(page, tmp_path, monkeypatch, request):
    check = getattr(doc_checks, "check_" + page.stem.lower().replace("-", "_"), None)
    assert check or re.search(r"(?m)^assert ", "".join(blocks(page, "python"))), "Nothing can fail."
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    if frameworks.NAME == "tensorflow":
        # Two replicas, where a page's own strategy would find one device.
        strategy = request.getfixturevalue("strategy")
        monkeypatch.setattr("tensorflow.distribute.MirroredStrategy", lambda: strategy)
    try:
        snapshots = run(page, tmp_path)
    finally:
        frameworks.keras.mixed_precision.set_global_policy("float32")
    if check:
        check(*snapshots)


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
