"""Settings, metrics and logs never share a column of the results."""

import pytest

from tests.internals import TrialRun
from tests.sweeps import plan_and_load, toy_spec
from tests.training.toy import Toy, soft, trainer
from tune_constraints import InputError
from tune_constraints.algorithms import Static
from tune_constraints.core import LoadContext

CODE = """
from tests.toy import Toy
from tune_constraints.algorithms import Exhaustive, Soft, Static
from tune_constraints.core import Settings

class Task(Toy):
    def extra_metrics(self, predictions):
        {check}
        return dict.fromkeys({metrics!r}, 0.5)

class MyLoss(Soft):
    name = "my_loss"
    def logs(self):
        return dict.fromkeys({loss!r}, 0.25)

class MyExploration(Exhaustive):
    name = "my_exploration"
    def logs(self):
        return dict.fromkeys({exploration!r}, 0.25)

class Mine(Static):
    name = "mine"
    class Options(Static.Options):
        {option}: float = 1.0
    stepped = False
    def finish(self, parameters):
        self.stepped = True
    def logs(self):
        return dict.fromkeys({integration!r}, 0.0) if self.stepped else {{}}

class Other(Mine):
    name = "other"
"""


def plan_with(folder, **names):
    defaults = {"metrics": [], "loss": [], "exploration": [], "integration": []}
    path = folder / "own.py"
    path.write_text(CODE.format(**defaults | {"option": "heat", "check": ""} | names))
    space = {
        "loss": ["none", f"{path}:MyLoss"],
        "exploration": f"{path}:MyExploration",
        "integration": ["monotone", "proj_sup", f"{path}:Mine", f"{path}:Other"],
        "hidden": [4, 8],
    }
    return plan_and_load(toy_spec({"name": f"{path}:Task"}, space=space))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"integration": ["violation"]}, "log 'violation' of the integration 'mine'.*standard"),
        ({"loss": ["train_loss"]}, "log 'train_loss' of the loss 'my_loss'.*standard"),
        ({"exploration": ["samples"]}, "log 'samples' of the exploration.*standard"),
        ({"integration": ["heat"]}, "log 'heat'.*a setting"),
        ({"integration": ["hidden"]}, "log 'hidden'.*a setting"),
        ({"integration": ["rho_order"]}, "log 'rho_order'.*the group 'order'"),
        ({"integration": ["done"]}, "log 'done'.*Ray Tune"),
        ({"integration": ["f1"], "metrics": ["f1"]}, "log 'f1'.*the extra metric 'f1'"),
        ({"integration": ["norm"], "loss": ["norm"]}, "log 'norm'.*a log of the loss"),
        ({"loss": ["lambda_order"]}, "log 'lambda_order'.*a log of the integration"),
        ({"metrics": ["lambda_order"]}, "extra metric 'lambda_order'.*a log of the integration"),
        ({"metrics": ["projection_rate"]}, "metric 'projection_rate'.*a log of the integration"),
        ({"metrics": ["loss"]}, "extra metric 'loss'.*standard"),
        ({"metrics": ["hidden"]}, "extra metric 'hidden'.*a setting"),
        ({"metrics": ["done"]}, "extra metric 'done'.*Ray Tune"),
        ({"metrics": ["test_performance"]}, "extra metric 'test_performance'.*standard"),
        ({"metrics": ["enforced_violation"]}, "extra metric 'enforced_violation'.*standard"),
        ({"metrics": ["f1", "test_f1"]}, "extra metric 'test_f1'.*'f1' on test data"),
        ({"option": "collapsed"}, "option 'collapsed'.*standard"),
        ({"option": "tau_order"}, "option 'tau_order'.*the group 'order'"),
        ({"option": "test_f1", "metrics": ["f1"]}, "'f1', on test data,.*a setting"),
    ],
)
def test_a_clash_is_refused_before_any_trial(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        plan_with(tmp_path, **names)


def test_names_that_only_resemble_others_are_kept(tmp_path):
    metrics, logs = ["test_pass_rate", "dropout"], ["lambda_order", "penalty", "train.norm"]
    plan, loaded = plan_with(tmp_path, metrics=metrics, integration=logs, option="tau_start")
    params = {"loss": "my_loss", "exploration": "my_exploration", "integration": "mine"}
    found = TrialRun(plan.recipe, loaded.data, params, 0, device="cpu").advance()["metrics"]
    assert [found[name] for name in (*metrics, *logs)] == [0.5, 0.5, 0, 0, 0]


def test_a_metric_that_needs_the_whole_split_is_checked_by_its_trial(tmp_path):
    check = "assert len(predictions.gold) == 64"
    plan, loaded = plan_with(tmp_path, metrics=["loss"], check=check)
    report = TrialRun(plan.recipe, loaded.data, {"loss": "none"}, 0, device="cpu").step()
    assert report.get("status") == "failed" and "extra metric 'loss'" in report["error"]


@pytest.mark.parametrize("name", ["violation", "f1", "weight"])
def test_a_log_that_appears_late_stops_the_trainer(name):
    class Late(Static):
        epochs = 0

        def logs(self):
            self.epochs += 1
            return {name: 0.0} if self.epochs > 1 else {}

    class Measured(Toy):
        def extra_metrics(self, predictions):
            return {"f1": 0.5}

    run = trainer(soft(Late()), Measured(), Toy().load(LoadContext()))
    run.train_epoch()
    run.evaluate()
    with pytest.raises(InputError, match=f"the log '{name}' of the integration"):
        run.train_epoch()


def test_the_reserved_keys_are_those_that_tune_and_the_driver_read():
    from ray.tune import result

    from tests.internals import RESULT, TUNE_KEYS

    steering = {result.DONE, result.SHOULD_CHECKPOINT, result.RESULT_DUPLICATE}
    assert steering | {result.TRAINING_ITERATION, result.TIME_TOTAL_S, RESULT} <= TUNE_KEYS


def test_a_metric_that_warns_about_the_few_rows_is_not_heard(tmp_path, recwarn):
    check = "import warnings; warnings.warn('only one class is present')"
    with pytest.raises(InputError, match="extra metric 'loss'"):
        plan_with(tmp_path, check=check, metrics=["loss"])
    assert not [each for each in recwarn if "one class" in str(each.message)]
