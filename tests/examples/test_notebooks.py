"""The notebooks run, and are committed with clean outputs."""

import os
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.keras2

EXAMPLES = Path(__file__).parents[2] / "examples"
NOTEBOOKS = ["01_correction", "02_positive", "03_bilateral", "04_production", "05_sequences"]


def read(name):
    return nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def test_no_notebook_is_left_out():
    assert sorted(path.stem for path in EXAMPLES.glob("*.ipynb")) == NOTEBOOKS


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_was_run_from_top_to_bottom_with_clean_outputs(name):
    notebook = read(name)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert count_plots(notebook) >= 2
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"(?i)warning|\bnan\b|/(tmp|home|usr|work)/", text)
    assert (EXAMPLES / f"{name}.ipynb").stat().st_size < 300_000


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_links_lead_to_files(name):
    prose = "\n".join(cell.source for cell in read(name).cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\(([\w./]+)\)", prose)
    assert targets and all((EXAMPLES / target).exists() for target in targets)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_runs_on_a_small_budget(name, tmp_path):
    shutil.copy(EXAMPLES / "notebook_helpers.py", tmp_path)
    # The notebook has to choose Keras 2 by itself.
    environment = {k: v for k, v in os.environ.items() if k != "TF_USE_LEGACY_KERAS"}
    client = NotebookClient(read(name), timeout=600, resources={"metadata": {"path": tmp_path}})
    executed = client.execute(env={**environment, "TFRS_LOGQ_QUICK": "1"})
    assert count_plots(executed) == count_plots(read(name))
