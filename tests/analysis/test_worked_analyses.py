"""The scripts and the notebook in the top-level analysis folder."""

import runpy
import sys

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from tests.analysis.sweeps import INTEGRATIONS, ROOT, params, trial, write_sweep
from tune_constraints._presentation import to_csv
from tune_constraints.analysis import load_results


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Runs a script on reference results in which the projections help and more samples hurt."""
    rng = np.random.default_rng(0)
    trials = [
        trial(
            params(loss, f"sampling-{samples}", integration),
            0.7 + 0.1 * (integration in INTEGRATIONS[3:]) - samples / 100 + rng.normal(0, 0.002),
            seed=seed,
            stage="confirm",
            epochs=1,
        )
        for loss in ("binary", "real")
        for samples in (1, 5, 10)
        for integration in INTEGRATIONS
        for seed in (1, 2, 3)
    ]
    results = load_results(write_sweep(tmp_path / "s", trials, task="ste"))
    (tmp_path / "ste.csv").write_text(to_csv(results))
    monkeypatch.syspath_prepend(ROOT / "analysis")

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--reference", str(tmp_path), *arguments])
        runpy.run_path(str(ROOT / "analysis" / name), run_name="__main__")

    return run


def test_claims_follow_the_evidence(script, capsys):
    script("claims.py")
    rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
    start = next(number for number, row in enumerate(rows) if row[0] == "claim")
    column = rows[start].index("ste, reference")
    outcomes = [row[column] for row in rows[start + 2 : start + 6]]
    assert outcomes == ["held (6 of 6)", "does not apply", "failed (0 of 3)", "does not apply"]
    assert next(row for row in rows if row[0] == "proj_con")[1] == "0.7834"


@pytest.mark.slow
def test_figures_and_tables_are_made_for_both_sources(script, tmp_path):
    script("figures.py", "-o", str(tmp_path / "out"), "--format", "svg")
    for name in ("published", "reference"):
        assert len(list((tmp_path / "out" / name).glob("figure*.svg"))) == 6
        assert len(list((tmp_path / "out" / name).glob("table3.*"))) == 3


@pytest.mark.slow
def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))  # Not a kernel of the user's own.
    notebook = nbformat.read(ROOT / "analysis/querying.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": ROOT / "analysis"}}).execute()
    assert "0.7834" in nbformat.writes(notebook)
    assert "image/png" in notebook.cells[-1].outputs[0].data
