from tests.trial.running.test_run import PARAMS, runner, steps


def test_a_constrained_trial_is_measured_with_the_rules_enforced_in_its_last_epoch(tmp_path):
    *earlier, last = steps(runner(tmp_path)[0](PARAMS | {"lr": 1e-6}), 4)
    for split in ("metrics", "test"):
        assert last[split]["violation"] > 0
        assert last[split]["enforced_violation"] == 0
    assert not any("enforced_violation" in report["metrics"] for report in earlier)
