"""Implications and exclusions, on label sets that the tests make."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.stats import fisher_exact

from tests.internals import IfThen, Known, log_all_within, suggest_for_label_sets
from tune_constraints.constraints import Group, hierarchy_rule, parse_rule

BOOKS = {"fiction scifi": 30, "fiction crime": 30, "fiction": 20, "fact war": 40, "fact": 40}


def table(rows, names):
    sets = [row.split() for row, count in rows.items() for _ in range(count)]
    return np.array([[name in own for name in names] for own in sets])


def suggest(train, validation=None, rules=()):
    validation = validation or train
    names = sorted({name for row in (*train, *validation) for name in row.split()})
    parsed = [
        parse_rule(rule, names) if isinstance(rule, str) else hierarchy_rule(rule, names)
        for rule in rules
    ]
    return suggest_for_label_sets(names, table(train, names), table(validation, names), parsed)


def texts(found):
    return {part.rule for each in found for part in each.parts or [each]}


def obeying(rules, names):
    """Whether each of all the sets of labels obeys the rules."""
    every = torch.tensor(list(itertools.product([0, 1], repeat=len(names))))
    parsed = [parse_rule(rule, names) for rule in rules]
    if not parsed:
        return every, torch.ones(len(every), dtype=torch.bool)
    return every, ~Group(parsed).violated(every[None], {})[0]


def test_a_taxonomy_comes_back_with_its_evidence():
    validation = {"fiction scifi": 3, "fact war": 2, "war": 1, "fiction crime scifi": 1}
    found = suggest(BOOKS, validation)
    assert {s.rule: (s.support, s.validation_holds, s.validation_support) for s in found} == {
        "crime or scifi -> fiction": (60, 4, 4),
        "war -> fact": (40, 2, 3),
        "exactly_one(fact, fiction)": (160, 6, 7),
        "at_most_one(crime, scifi)": (60, 3, 4),
    }
    (parts,) = (each.parts for each in found if each.parts)
    assert [(p.rule, p.support, p.validation_support) for p in parts] == [
        ("crime -> fiction", 30, 1),
        ("scifi -> fiction", 30, 4),
    ]


def test_a_chain_has_no_shortcut_and_twins_are_one_rule():
    rows = {"a b c twin": 20, "a b": 30, "a": 50, "": 100}
    assert texts(suggest(rows)) == {"b -> a", "c -> b", "c <-> twin"}


@pytest.mark.parametrize(
    ("stated", "dropped"),
    [
        ([[("fiction", "scifi"), ("fact", "war")]], {"scifi -> fiction", "war -> fact"}),
        (["not fiction -> not (scifi or crime)"], {"scifi -> fiction", "crime -> fiction"}),
        (["not (crime and scifi)"], {"at_most_one(crime, scifi)"}),
        (["at_most_one(crime, scifi) or war"], set()),
        (
            ["fact <-> not fiction", "at_most_one(war, fiction)"],
            {"exactly_one(fact, fiction)", "war -> fact"},
        ),
    ],
)
def test_what_the_sweep_file_implies_is_left_out(stated, dropped):
    unaided = texts(suggest(BOOKS))
    assert dropped < unaided
    assert texts(suggest(BOOKS, rules=stated)) == unaided - dropped


def test_a_rare_label_is_judged_among_its_parents_examples():
    """Among all examples, `rare -> usual` would have a chance of 1e-9. Under `top` it is 0.4."""
    rows = {"top usual rare": 8, "top usual": 82, "top": 10, "": 900}
    assert texts(suggest(rows)) == {"usual -> top", "rare -> top"}


def test_a_rare_label_does_not_join_a_set_by_chance():
    assert texts(suggest({"a": 50, "b": 50, "rare": 2, "": 50})) == {"at_most_one(a, b)"}


def test_labels_that_are_too_rare_as_pairs_are_found_as_a_set():
    (found,) = suggest({f"x{at:02}": 8 for at in range(60)})
    assert found.rule == f"exactly_one({', '.join(f'x{at:02}' for at in range(60))})"


def test_the_more_labels_the_more_evidence_a_rule_needs():
    rows = {"a b": 4, "b": 6, "": 40}
    assert texts(suggest(rows)) == {"a -> b"}
    assert not suggest({"a b": 4, "b": 6, "": 39, "c d e f g h": 1})


def test_the_test_is_fishers():
    assert math.exp(log_all_within(4, 10, 50)) == pytest.approx(
        fisher_exact([[4, 0], [6, 40]], alternative="greater").pvalue
    )


def test_unrelated_labels_seldom_give_a_suggestion():
    """Each of these tables obeys hundreds of pairwise rules."""
    rng, names = np.random.default_rng(0), [f"x{at}" for at in range(60)]
    tables = (rng.random((200, 60)) < np.geomspace(0.005, 0.9, 60) for _ in range(50))
    assert sum(bool(suggest_for_label_sets(names, gold, gold, [])) for gold in tables) <= 1


@pytest.mark.parametrize("seed", range(15))
def test_each_suggestion_holds_and_none_follows_from_the_rest(seed):
    rng, names = np.random.default_rng(seed), list("abcdefg")
    gold = (rng.random((5, 7)) < 0.4).repeat(rng.integers(30, 80, 5), 0)
    found = sorted(texts(suggest_for_label_sets(names, gold, gold, [])))
    together = Group([parse_rule(rule, names) for rule in found])
    assert not together.violated(torch.tensor(gold).long()[None], {}).any()
    for rule in found:
        assert obeying(set(found) - {rule}, names)[1].sum() > obeying(found, names)[1].sum(), rule


def test_what_follows_agrees_with_enumeration():
    rng, names = np.random.default_rng(0), list("abcde")
    forms = ["{} -> {} or {}", "{} and {} -> {}", "exactly_one({}, {}, {})", "{} <-> not {}"]
    forms += ["{} -> not at_least_one({}, {})", "not ({} -> {}) or {}", "{} -> {} and {}"]
    answers = []
    for _ in range(40):
        rules = [form.format(*rng.permutation(names)) for form in rng.choice(forms, 3)]
        known = Known([parse_rule(rule, names) for rule in rules], range(5))
        every, obeys = obeying(rules, names)
        for a, b in itertools.permutations(range(5), 2):
            second = every[obeys & (every[:, a] == 1), b]
            answers.append(known.follows(IfThen.of([a], [b])))
            assert answers[-1] == bool(second.all()), rules
            assert known.are_exclusive([a, b]) == (not second.any()), rules
    assert 0.1 < np.mean(answers) < 0.9


def test_long_lists_are_split_into_rules_that_parse():
    names = [f"{at:02}{'x' * 700}" for at in range(40)]
    found = suggest({f"top {name}": 20 for name in names} | {"": 800})
    rules = [parse_rule(each.rule, [*names, "top"]) for each in found]
    pairs = torch.eye(41).long()[torch.combinations(torch.arange(40))].sum(1)
    pairs[:, -1] = 1
    assert Group(rules).violated(pairs[None], {}).all()
    assert Group(rules).violated(torch.eye(41).long()[None, :40], {}).all()
