import numpy as np
import pytest

from tests.internals import Failure, SplitOutputs, paired_differences
from tune_constraints.core import h_beta

BROKEN = [Failure(rule="rule", group="rule")]


def outputs(earned, possible, violating):
    blank = [0] * len(earned)
    return SplitOutputs(
        predicted=blank,
        gold=blank,
        right=(earned == possible).tolist(),
        tallies=np.stack([earned, possible], 1).tolist(),
        judged=(0, len(earned)),
        failures=dict.fromkeys(violating.nonzero()[0].tolist(), BROKEN),
        predicted_counts={},
        gold_counts={},
    )


def test_accuracy_gets_the_interval_of_paired_proportions():
    ours, theirs = np.ones((2, 1000), int)
    theirs[:50], ours[50:80], ours[100:400], theirs[100:400] = 0, 0, 0, 0
    pair = (outputs(right, np.ones(1000, int), np.zeros(1000)) for right in (ours, theirs))
    gaps = paired_differences(*pair, beta=1)
    margin = 1.96 * (51 + 31 - 20**2 / 1000) ** 0.5 / 1000
    ends = gaps["performance"].low, gaps["performance"].high
    assert ends == pytest.approx((0.02 - margin, 0.02 + margin), abs=2e-5)
    assert gaps["violation"].low < 0 < gaps["violation"].high


@pytest.mark.parametrize(("items", "most"), [(40, 1.0), (300, 0.97)])
def test_the_intervals_cover_the_populations_differences(items, most):
    """With 40 items the models differ on about four, and the intervals err on the wide side."""
    random = np.random.default_rng(0)
    possible, hard = random.integers(1, 9, 50_000), random.random(50_000)
    earned = random.binomial(possible, 0.5 + hard / 2)
    better = np.where(random.random(50_000) < 0.1, random.binomial(possible, 0.9), earned)
    models = [(better, hard < 0.1), (earned, hard < 0.2)]

    def figures(own, violating):
        performance, violation = own.sum() / possible.sum(), violating.mean()
        return np.array([performance, violation, h_beta(performance, 1 - violation, 2)])

    truth, covered = figures(*models[0]) - figures(*models[1]), []
    for rows in random.integers(0, 50_000, (500, items)):
        pair = (outputs(own[rows], possible[rows], violating[rows]) for own, violating in models)
        gaps = paired_differences(*pair, beta=2).values()
        covered.append([gap.low <= true <= gap.high for gap, true in zip(gaps, truth, strict=True)])
    assert all(0.93 <= share <= most for share in np.mean(covered, 0))
