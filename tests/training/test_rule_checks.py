import logging

import numpy as np
import pytest
from torch import nn

from tests.internals import SAMPLE, check_rules
from tune_constraints.constraints import EACH, AtMostOne, Exists, Is, Program, Rule
from tune_constraints.core import InputError
from tune_constraints.training import Data, Split, Task

A, B, C = (Is(1, at=position) for position in range(3))


class Fixed(Task):
    def __init__(self, constraints, positions=3, classes=2):
        super().__init__()
        self.given, self.shape = constraints, (positions, classes)

    def load(self, context):
        raise AssertionError("the checks are given their data")

    def model(self, info):
        return nn.Sequential(nn.Linear(1, np.prod(self.shape)), nn.Unflatten(1, self.shape))

    def constraints(self, info):
        return self.given


def split(gold, groups=None, **arrays):
    return Split({"x": np.zeros((len(gold), 1)), "y": np.array(gold), **arrays}, groups)


def check(task, gold, **arrays):
    check_rules(task, Data(split(gold, **arrays), split(gold, **arrays)))


def test_it_warns_with_the_share_of_gold_that_violates_each_constraint(caplog):
    odd = Program("odd", lambda batch, labels: 1 - labels.sum(-1) % 2)
    task = Fixed([Rule("ab", A >> B), Rule("cb", C >> B), odd])
    check(task, [[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 0]])
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2
    assert "'odd' in 75% of the examples checked (6 of 8)" in caplog.messages[0]
    assert "'ab' in 25% of the examples checked (2 of 8)" in caplog.messages[1]


def test_the_sample_is_bounded_and_fixed(caplog):
    gold = np.random.default_rng(0).integers(2, size=(3 * SAMPLE, 3))
    for _ in range(2):
        check(Fixed([Rule("ab", A >> B)]), gold)
    assert caplog.messages[0] == caplog.messages[1]
    assert f"of {2 * SAMPLE})" in caplog.messages[0]


def test_gold_that_does_not_cover_a_constraint_is_not_judged(caplog):
    third = Program("third", lambda batch, labels: labels[..., 2])
    check(Fixed([Rule("ac", A >> C), third]), [[1], [1]])
    check(Fixed([Rule("b", Exists(Is(1, at=EACH)))]), [[0, -1, 0]], mask=np.ones((1, 3)))
    task = Fixed([Rule("ab", A >> B)])
    task.gold_output = lambda batch: None
    check(task, [[1, 0, 0]])
    assert not caplog.messages


def test_a_group_is_checked_only_where_it_applies(caplog):
    task = Fixed([Rule("on", A), Rule("off", ~A)])
    check_rules(task, Data(split([[1, 0, 0]], ["on"]), split([[0, 0, 0]], ["off"])))
    assert not caplog.messages


def test_a_conflict_is_named_without_the_innocent_rules():
    rules = {"a": A, "innocent": C | ~C, "ab": A >> B, "c": C, "not_both": ~(A & B)}
    with pytest.raises(InputError, match=r"cannot all hold.*:\n  a\n  ab\n  not_both$"):
        check(Fixed([Rule(*item) for item in rules.items()]), [[0, 0, 0]])


def test_a_label_that_no_rule_names_can_satisfy_the_rules():
    rules = [Rule("neither", ~Is(0) & ~Is(1))]
    check(Fixed(rules, classes=3), [[0, 0, 0]])
    with pytest.raises(InputError, match="'neither' can never hold"):
        check(Fixed(rules, classes=2), [[0, 0, 0]])


def test_rules_that_hold_only_on_longer_examples_are_kept():
    rules = [Rule(f"some_{label}", Exists(Is(label, at=EACH))) for label in (0, 1)]
    gold = np.array([[0, -1, -1], [0, 0, 0]])
    check(Fixed(rules), gold, mask=gold >= 0)
    rules += [Rule("once", AtMostOne(Is([0, 1], at=EACH)))]
    with pytest.raises(InputError, match="cannot all hold"):
        check(Fixed(rules), gold, mask=gold >= 0)
