"""The notebooks show what their text claims, and are committed with clean outputs."""

import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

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


@pytest.mark.keras2
def test_no_notebook_is_left_out():
    assert sorted(path.stem for path in EXAMPLES.glob("*.ipynb")) == NOTEBOOKS


@pytest.mark.keras2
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


@pytest.mark.keras2
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_links_lead_to_files(name):
    prose = "\n".join(cell.source for cell in read(name).cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\(([\w./]+)\)", prose)
    assert targets and all((EXAMPLES / target).exists() for target in targets)


def run(name, folder, **expressions):
    """Runs a notebook on its small budget, and returns the values of `expressions` at its end."""
    shutil.copy(EXAMPLES / "notebook_helpers.py", folder)
    notebook = read(name)
    values = ", ".join(f"{key}={expression}" for key, expression in expressions.items())
    notebook.cells.append(nbformat.v4.new_code_cell(f"pd.to_pickle(dict({values}), 'values')"))
    # The notebook has to choose its Keras by itself.
    choices = "TF_USE_LEGACY_KERAS", "KERAS_BACKEND"
    environment = {k: v for k, v in os.environ.items() if k not in choices}
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}})
    executed = client.execute(env={**environment, "TFRS_LOGQ_QUICK": "1"})
    assert count_plots(executed) == count_plots(read(name))
    return SimpleNamespace(**pd.read_pickle(folder / "values"))


@pytest.mark.slow
@pytest.mark.keras2
def test_the_correction_gains_accuracy_from_popular_movies(tmp_path):
    got = run(
        "01_correction",
        tmp_path,
        scores="pd.DataFrame({name: data.test_metrics(pair) for name, pair in embeddings.items()})",
        exposure="exposure",
        recall="recall",
        curve="curve",
    )
    ndcg, recall, coverage = (got.scores.loc[f"{m}@20"] for m in ("ndcg", "recall", "coverage"))
    assert ndcg["stock"] < ndcg["most popular"] < ndcg["corrected"]
    assert ndcg["corrected"] > 2 * ndcg["stock"] and recall["corrected"] > 1.8 * recall["stock"]
    assert coverage["corrected"] < coverage["stock"] / 2

    head = got.exposure.loc[5]
    assert head["test rows"] == pytest.approx(0.75, abs=0.01)
    assert head["stock"] < 0.5 and head["corrected"] > 0.9
    gain = got.recall["corrected"] - got.recall["stock"]
    assert (gain.loc[2:4] < 0).all() and gain.loc[5] > 0
    assert got.curve["coverage@20"].loc[-0.25:].is_monotonic_decreasing
    assert got.curve["ndcg@20"][-1] < 0.8 * got.curve["ndcg@20"][0]


@pytest.mark.slow
@pytest.mark.keras2
def test_the_refined_gradient_has_less_bias_and_ranks_no_better(tmp_path):
    got = run("02_positive", tmp_path, errors="errors", runs="runs", full="full_runs")
    bias, noise, ndcg, coverage = (
        table.pivot(index="loss", columns="negatives", values=measure)
        for table, measure in [
            (got.errors, "bias"),
            (got.errors, "one draw"),
            (got.runs, "ndcg@20"),
            (got.runs, "coverage@20"),
        ]
    )
    assert bias[8]["standard"] > 3 * bias[8][["no positive", "refined"]].max()
    assert bias[512].drop("uncorrected").max() < 0.02 and bias.loc["uncorrected"].min() > 0.3
    assert noise[8].idxmin() == "standard"
    np.testing.assert_allclose(noise[512].drop("uncorrected"), noise[512]["standard"], rtol=0.02)
    np.testing.assert_allclose(noise.loc["refined"], noise.loc["no positive"], rtol=0.01)

    assert np.ptp(ndcg[8]) < 0.005 and np.ptp(ndcg[512]) < 0.005
    np.testing.assert_allclose(ndcg.loc["refined"], ndcg.loc["no positive"], atol=0.005)
    assert 1.5 * ndcg[8].max() < ndcg[512].min() and ndcg[512].max() < got.full["ndcg@20"].min()
    assert coverage[8].min() > coverage[512].max()


@pytest.mark.slow
@pytest.mark.keras2
def test_each_bilateral_temperature_resists_its_kind_of_noise(tmp_path):
    got = run("03_bilateral", tmp_path, control="control", t2_runs="t2_runs", buckets="buckets")
    pooled, alone = got.control["pooled"], got.control["one positive"]
    assert pooled[3] > pooled[100] + 0.01
    assert alone[3] == pytest.approx(alone[100], abs=5e-4)
    assert alone[100] == pytest.approx(pooled[100], abs=0.002)

    low, high = (got.t2_runs.set_index("t2").loc[t2] for t2 in (1, 1.7))
    assert high["ndcg@20"] > low["ndcg@20"] + 0.01
    assert 0 < high["robustness_radius"] < low["robustness_radius"]

    recall = got.buckets.pivot(index="bucket", columns="loss", values="recall")
    assert (recall.loc[5] > 10 * recall.loc[1]).all()
    assert recall.loc[1].idxmax() == recall.loc[5].idxmin() == "bilateral, t1 = 3"


@pytest.mark.slow
@pytest.mark.keras2
def test_mixed_negatives_push_out_unseen_movies_and_streaming_counts_are_close(tmp_path):
    got = run(
        "04_production",
        tmp_path,
        table="pd.DataFrame({**table, 'most popular': report(*data.most_popular())})",
        ratios="estimate / exact",
        losses="[history['loss'].tolist() for history in histories.values()]",
        num_movies="len(movie_ids)",
    )
    ndcg, unseen = got.table.loc["ndcg@20"], got.table.loc["slots for unseen movies"]
    assert ndcg["mixed"] == pytest.approx(ndcg["in-batch"], abs=0.02)
    assert ndcg["mixed"] > 1.5 * ndcg["most popular"]
    assert unseen["mixed"] < unseen["in-batch"] / 5
    # The mean loss per row estimates the cross-entropy, which is log N for a blind guess.
    for first, second in got.losses:
        assert np.log(got.num_movies) / 2 < second < first < np.log(got.num_movies)
    # Two epochs give a noisier estimate than the notebook's ten.
    assert np.median(np.abs(got.ratios - 1)) < 0.025 and np.abs(np.log(got.ratios)).max() < 0.15


@pytest.mark.slow
@pytest.mark.backends("jax")
def test_the_next_item_model_beats_popularity_and_recommends_new_movies(tmp_path):
    got = run("05_sequences", tmp_path, means="means", best="np.asarray(best)", watched="watched")
    assert got.means["corrected"]["ndcg@10"] > 1.5 * got.means["most popular"]["ndcg@10"]
    for movies, watched in zip(got.best.tolist(), got.watched, strict=True):
        assert len(set(movies) - set(watched)) == 5
    # Three unlike viewers get three unlike lists.
    assert len(np.unique(got.best)) > 10
