"""What the commands show can be had in Python too."""

import pandas as pd

from tests.analysis.sweeps import HOSTILE, params, random_trials, trial, write_sweep
from tune_constraints import analysis


def test_a_summary_agrees_with_the_separate_functions(tmp_path):
    sweep = write_sweep(tmp_path, random_trials(1))
    results = analysis.load_results(sweep, beta=2)
    (found,) = analysis.summary(sweep, k=2, beta=2)
    (answer,) = analysis.verdict(results, sources=[sweep])
    assert (str(found.verdict), found.verdict.notes) == (str(answer), answer.notes)
    assert found.verdict.objective == analysis.objective_of(results)
    pd.testing.assert_frame_equal(found.top, analysis.top_k(results, k=2))
    assert found.trials == len(results)
    assert found.errors == {HOSTILE: (results["status"] == "failed").sum()}


def test_a_query_and_the_sources_are_arguments(tmp_path):
    searched = {"soft": 0.9, "real": 0.7, "binary": 0.5}
    trials = [trial(params(loss), performance) for loss, performance in searched.items()]
    trials += [trial(params("real"), 0.7, seed=seed, stage="confirm") for seed in (1, 2)]
    sweep = write_sweep(tmp_path, trials)
    results = analysis.load_results(sweep, query="performance > 0.6")
    assert set(results["loss"]) == {"soft", "real"}
    (answer,) = analysis.verdict(results, sources=str(sweep))
    assert any("tune-constraints run" in note for note in answer.notes)
