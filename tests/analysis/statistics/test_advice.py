"""The verdict chooses among training with constraints, enforcing them, both and neither."""

import pytest

from tests.analysis.sweeps import BASELINE, params, trial, write_sweep
from tests.cli.test_analysis import run
from tune_constraints.analysis import load_results, verdict

SOFT, REAL = params("soft"), params("real")


def enforced(configuration, performance, violation, with_rules, *, test=None, **rest):
    """A trial whose performance is `with_rules` when the rules are enforced."""
    figures = {"enforced_performance": with_rules, "enforced_violation": 0.0}
    return trial(configuration, performance, violation, test=test or {}, **figures, **rest)


def confirmed(configuration, performances):
    return [
        trial(configuration, performance, 0.1, seed=seed, stage="confirm")
        for seed, performance in enumerate(performances, 1)
    ]


def answer_of(tmp_path, trials, **manifest):
    (answer,) = verdict(load_results(write_sweep(tmp_path / "s", trials, **manifest)))
    return answer


@pytest.mark.parametrize(
    ("baseline", "constrained", "advice", "words"),
    [
        ((0.9, 0.0, 0.9), (0.8, 0.0, 0.8), "neither", "baseline: neither train"),
        ((0.8, 0.3, 0.85), (0.8, 0.1, 0.8), "enforce", "baseline: enforce the rules"),
        ((0.8, 0.3, 0.6), (0.85, 0.02, 0.8), "train", "static: train with constraints, and pre"),
        ((0.8, 0.3, 0.6), (0.85, 0.2, 0.85), "both", "static: train with constraints, and also"),
    ],
)
def test_the_first_sentence_chooses_on_validation_data(
    tmp_path, baseline, constrained, advice, words
):
    misleading = {"performance": 1.0, "violation": 0.0, "enforced_performance": 0.1}
    trials = [enforced(BASELINE, *baseline), enforced(SOFT, *constrained, test=misleading)]
    answer = answer_of(tmp_path, trials)
    assert answer.advice == advice
    assert words in answer.sentences[0]
    assert answer.approaches["both"].metrics["performance"].mean == constrained[2]
    assert answer.approaches["both"].metrics["test_performance"].mean == 0.1
    assert str(answer).count("Against") == 3 and "Not measured" not in str(answer)


def test_each_approach_has_its_own_winner(tmp_path):
    trials = [
        enforced(BASELINE, 0.8, 0.2, 0.6),
        enforced(BASELINE | {"lr": 1}, 0.7, 0.4, 0.7),
        enforced(SOFT, 0.8, 0.05, 0.8),
        enforced(REAL, 0.85, 0.3, 0.9),
        enforced(params("binary"), 0.5, 0.0, 0.99, collapsed=True),
    ]
    answer = answer_of(tmp_path, trials)
    chosen = {approach: choice.trial for approach, choice in answer.approaches.items()}
    assert chosen == {"neither": "t0000", "enforce": "t0001", "train": "t0002", "both": "t0003"}
    assert (answer.advice, answer.best.trial, answer.baseline.trial) == ("both", "t0002", "t0000")
    assert answer.margins["enforce"].mean == pytest.approx(1.8 / 1.9 - 1.4 / 1.7)


@pytest.mark.parametrize(
    ("performances", "advice", "words"),
    [
        ([0.78, 0.9, 0.8], "neither", "3 seeds), which is too close to call, so the simpler"),
        ([0.83, 0.84, 0.83], "train", "3 seeds), a gain"),
        ([0.802], "neither", "unknown certainty), which is too close to call"),
        ([0.83], "train", "unknown certainty), a gain"),
    ],
)
def test_a_gain_too_close_to_call_goes_to_the_simpler(tmp_path, performances, advice, words):
    trials = confirmed(BASELINE, [0.8] * len(performances)) + confirmed(SOFT, performances)
    answer = answer_of(tmp_path, trials)
    assert (answer.advice, answer.best.cell) == (advice, "soft/top1/static")
    assert words in str(answer)


def test_a_diverged_seed_counts_as_0_with_enforcement_too(tmp_path):
    trials = [enforced(SOFT, 0.8, 0.1, 1.0, seed=1, stage="confirm")]
    trials.append(trial(SOFT, seed=2, stage="confirm", status="diverged", epochs=0))
    assert answer_of(tmp_path, trials).approaches["both"].metrics["score"].mean == 0.5


def test_what_a_stored_sweep_lacks_is_called_not_measured(tmp_path):
    diverged = trial(REAL, status="diverged", epochs=0)
    answer = answer_of(tmp_path, [enforced(BASELINE, 0.8, 0.4, 0.5), trial(SOFT), diverged])
    assert answer.sentences[-1] == "Not measured: constrained training with enforcement."


def test_enforcing_can_meet_a_limit_that_no_trial_meets(tmp_path):
    trials = [enforced(BASELINE, 0.9, 0.3, 0.7), trial(SOFT, 0.9, 0.1)]
    answer = answer_of(tmp_path, trials, spec={"objective": {"max_violation": 0.05}})
    assert answer.advice == "enforce"
    assert (answer.advice_meets_limit, answer.meets_limit) == (True, False)
    assert str(answer).count("it misses the limit") == 2


def test_an_unconfirmed_leader_under_enforcement_is_named(tmp_path):
    trials = [enforced(SOFT, 0.8, 0.1, 0.8), enforced(REAL, 0.7, 0.3, 0.95)]
    trials += [enforced(SOFT, 0.8, 0.1, 0.8, seed=seed, stage="confirm") for seed in (1, 2)]
    answer = answer_of(tmp_path, trials)
    assert answer.approaches["both"].cell == "soft/top1/static"
    assert "With the rules enforced, real/top1/static (trial t0001)" in answer.notes[-1]


@pytest.mark.parametrize(
    ("performance", "untrained", "warning"),
    [
        (0.149, None, "performance of 0.149, far below the baseline's 0.581"),
        (0.55, (0.55, 0.5), "performance of 0.550, no better than the untrained model's 0.550"),
        (0.55, (0.54, 0.0), "an H-beta of 0.910, no better than the untrained model's 0.968"),
        (0.55, (0.33, 0.5), None),
    ],
)
def test_a_useless_winner_draws_a_warning(tmp_path, performance, untrained, warning):
    trials = [trial(BASELINE, 0.581, 0.6), trial(SOFT, performance, 0.066)]
    before = untrained and dict(zip(("performance", "violation"), untrained, strict=True))
    answer = answer_of(tmp_path, trials, spec={"objective": {"beta": 5}}, untrained=before)
    assert answer.advice == "train"
    if warning is None:
        assert answer.warnings == []
    else:
        assert warning in answer.sentences[1]
        assert warning in " ".join(run("best", tmp_path / "s").split())
