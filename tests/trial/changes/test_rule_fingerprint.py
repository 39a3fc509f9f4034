"""Moving, renaming or rewriting our private code must not lock a stored sweep."""

from tests.internals import rule_fingerprints
from tests.training.toy import Toy
from tune_constraints.constraints import EACH, And, Fact, Given, Heads, Is, Or, Program, Rule


def fingerprints(*given):
    task = Toy()
    task.constraints = lambda info: given
    return rule_fingerprints(task, {})


def test_our_functions_count_neither_by_place_nor_by_text():
    def before(batch, labels):
        return labels.sum(-1)

    def after(batch, labels):
        return labels.sum(dim=-1)

    assert fingerprints(Program("p", before)) != fingerprints(Program("p", after))
    before.__module__, after.__module__ = "tune_constraints._old", "tune_constraints.tasks._new"
    assert fingerprints(Program("p", before)) == fingerprints(Program("p", after))


def test_our_private_classes_do_not_count_by_name():
    def using(name, module):
        helper = type(name, (), {"__module__": module})()
        return fingerprints(Program("p", lambda batch, labels: helper))

    assert using("Old", "tune_constraints._old") == using("New", "tune_constraints._new")
    assert using("Old", "library") != using("New", "library")


def test_a_private_formula_counts_as_its_public_kind():
    def using(name, kind):
        private = type(name, (kind,), {"__module__": "tune_constraints._formulas"})
        return fingerprints(Rule("r", private(Is(0, at=0), Is(1, at=1))))

    assert using("_Old", And) == using("_New", And)
    assert using("_Old", And) != using("_Old", Or)


def test_heads_facts_and_given_positions_all_count():
    a, b = Heads({"a": 2, "b": 2}).values()
    formulas = [
        Is(0, EACH),
        Is(0, EACH, a),
        Is(0, EACH, b),
        Is(0, EACH, Heads({"a": 3, "b": 2})["a"]),
        Is(0, 0, a),
        *(Is(0, Given(name, at), a) for name in "xy" for at in (0, 1, EACH)),
        *(Is(0) | Fact(name, value, at) for name in "xy" for value in (0, 1) for at in (0, EACH)),
    ]
    assert len({fingerprints(Rule("r", each))["r"] for each in formulas}) == len(formulas)

    def reading(head):
        return fingerprints(Program("p", lambda batch, labels: head.of(labels).sum(-1)))

    assert reading(a) != reading(b)
