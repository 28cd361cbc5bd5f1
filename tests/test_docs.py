"""Runs the Python in the README and the docs, and checks what they point to."""

import importlib
import re
from pathlib import Path

import pytest
import tensorflow as tf

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Other pages run under Keras 2 alone.
KERAS_MARKS = {"keras.md": (), "sequences.md": pytest.mark.keras3}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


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
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A page's strategy must not reuse the collective keys of the `strategy` fixture.
    monkeypatch.setattr(tf.distribute.MirroredStrategy, "_collective_key_base", 1000)
    # A file, because AutoGraph reads the source of what it converts.
    (tmp_path / f"page_{page.stem}.py").write_text("\n".join(blocks(page, "python")))
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(f"page_{page.stem}")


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
