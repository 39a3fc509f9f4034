"""The report draws whatever the axis values log, and none of a task's metrics."""

from tests.analysis.sweeps import BASELINE, params, trial, write_sweep
from tests.internals import log_curves
from tune_constraints.analysis import load_results


def panels_of(path, trials):
    figure = log_curves(load_results(write_sweep(path, trials), history=True))
    return {
        panel.get_ylabel(): (panel.get_legend_handles_labels()[1], panel.get_yscale())
        for panel in figure.axes
    }


def test_each_log_is_coloured_by_the_axis_that_gives_it(tmp_path):
    shared = {"train_loss": 0.3, "tau_a": 0.1, "f1": 0.5, "status": "pruned"}
    trials = [
        trial(BASELINE, **shared),
        trial(params("soft", integration="monotone", weight=1), lambda_a=0.001, **shared),
        trial(params("mine", integration="monotone", weight=2), lambda_a=5, heat=2, **shared),
        trial(params("mine", integration="static"), heat=3, **shared),
    ]
    assert panels_of(tmp_path, trials) == {
        "heat": (["mine"], "linear"),
        "lambda_a": (["monotone"], "log"),
    }


def test_many_groups_do_not_crowd_out_another_log(tmp_path):
    lambdas = {f"lambda_{group}": 1.0 for group in "abcdefg"}
    tested = {"performance": 0.8, "violation": 0.1}
    trials = [
        trial(params(integration="monotone"), status="pruned", **lambdas),
        trial(params(integration="proj_con"), status="pruned", projection_rate=0.2),
        trial(params(), f1=0.5, test=tested),
    ]
    assert list(panels_of(tmp_path, trials)) == [*list(lambdas)[:5], "projection_rate"]
