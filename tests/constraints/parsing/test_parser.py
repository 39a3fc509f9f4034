"""Rules as text, against the same statements in plain Python."""

import contextlib
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tune_constraints.constraints import Factorised, Group, Semantics, parse_rule
from tune_constraints.core import InputError

LABELS = ["a", "b", "c", "sci fi"]
TAGS = ["O", "B-PER", "I-PER"]


def holds(rule, outputs):
    return (~Group([rule]).violated(torch.tensor([outputs]), {})[0]).tolist()


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("a->b", lambda a, b, c, d: b or not a),
        ("not a and b or c", lambda a, b, c, d: (b and not a) or c),
        ("a or b and c", lambda a, b, c, d: a or (b and c)),
        ("not (a or b)", lambda a, b, c, d: not (a or b)),
        ("a -> b -> c", lambda a, b, c, d: c or not (a and b)),
        ("a or b -> c", lambda a, b, c, d: c or not (a or b)),
        ("a<->b -> c", lambda a, b, c, d: a == (c or not b)),
        ("\"sci fi\" -> 'a'", lambda a, b, c, d: a or not d),
        ("at_most_one(a, b, c)", lambda a, b, c, d: a + b + c <= 1),
        ("not at_most_one(a, b, c)", lambda a, b, c, d: a + b + c > 1),
        ("at_least_one(a, c)", lambda a, b, c, d: a or c),
        ("exactly_one(a)", lambda a, b, c, d: a),
        (
            "exactly_one(a, b, c) <-> at_most_one(c, 'sci fi')",
            lambda a, b, c, d: (a + b + c == 1) == (c + d <= 1),
        ),
    ],
)
def test_classification_rules_mean_what_they_say(text, meaning):
    outputs = list(product([0, 1], repeat=4))
    assert holds(parse_rule(text, LABELS), outputs) == [bool(meaning(*row)) for row in outputs]
    one_hot = torch.eye(4).long().tolist()
    single = parse_rule(text, LABELS, "single_label")
    assert holds(single, [[0], [1], [2], [3]]) == [bool(meaning(*row)) for row in one_hot]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("I-PER->prev(B-PER, I-PER)", lambda s: "OI" not in "O" + s),
        ("B-PER -> next(I-PER or O)", lambda s: "BB" not in s + "B"),
        ("not (O and next(O and next(O)))", lambda s: "OOO" not in s),
        ("at_most_one(B-PER)", lambda s: s.count("B") <= 1),
        ("exactly_one(B-PER, I-PER)", lambda s: len(s) - s.count("O") == 1),
        ("at_least_one(B-PER and next(O))", lambda s: "BO" in s),
        ("I-PER -> at_least_one(O)", lambda s: "O" in s or "I" not in s),
        ("not every(O)", lambda s: set(s) != {"O"}),
        (
            "every(not I-PER) or prev(O) or O",
            lambda s: "I" not in s or "BB" not in "B" + s.replace("I", "B"),
        ),
    ],
)
def test_tagging_rules_mean_what_they_say_on_padded_sentences(text, meaning):
    sentences = ["".join(s) for length in range(1, 5) for s in product("OBI", repeat=length)]
    outputs = [["OBI".find(tag) for tag in s.ljust(4)] for s in sentences]
    assert holds(parse_rule(text, TAGS, "tagging"), outputs) == list(map(meaning, sentences))


@pytest.mark.parametrize(
    ("text", "message", "pointed"),
    [
        ("O -> b-pre", "Did you mean 'B-PER'?", "b-pre"),
        ("O => O", "expected 'and', 'or', '->', '<->' or the end", "=>"),
        ("O and or O", "expected a label, found 'or'", "or"),
        ("(O or O", "or ')', found the end of the rule", ""),
        ("O -> 'B-PER", "never closed", "'"),
        ("previous(O)", "Did you mean 'prev'?", "previous"),
        ("O <-> O <-> O", "ambiguous", "<->"),
        ("exactly_one(at_most_one(O))", "inside another", "at_most_one"),
        ("next(every(O))", "about a word", "next"),
        ("__import__('os').getcwd()", "unknown function", "__import__"),
        ("O or\n" * 100 + "X", "Accepted: O, B-PER, I-PER", "X"),
        ("(" * 5000, "nested more than 32", "("),
        ("not " * 3000 + "O", "nested more than 32", "not"),
        ("O -> " * 3000 + "O", "nested more than 32", "O"),
        ("", "expected a label", ""),
    ],
    ids=lambda value: value[:20],
)
def test_errors_point_at_the_place(text, message, pointed):
    with pytest.raises(InputError) as caught:
        parse_rule(text, TAGS, "tagging")
    first, line, carets = str(caught.value).split("\n")
    assert message in first
    assert line[carets.index("^") : len(carets)] == pointed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sci fi -> a", 'needs quotes: "sci fi"'),
        ("at_most_one(a, b, a)", "twice"),
        ("at_most_one(a or b)", "list of labels"),
        ("prev(a)", "unknown function"),
        ("a or " * 5000, "at most 20,000 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_classification_errors(text, message):
    with pytest.raises(InputError, match=message):
        parse_rule(text, LABELS)


def test_any_name_can_be_quoted_and_a_function_name_can_be_a_label():
    labels = ["and", 'say "hi", (x)', "next", "children's"]
    rule = parse_rule('"and" or "say \\"hi\\", (x)" or next or children\'s', labels)
    assert rule.positions == [0, 1, 2, 3]


def test_a_long_flat_rule_can_be_evaluated():
    rule = parse_rule(" or ".join(["a"] * 3000), LABELS, name="long", group="mine")
    assert (rule.name, rule.group) == ("long", "mine")
    assert holds(rule, [[0] * 4, [1] * 4]) == [False, True]


WORDS = ["O", "B-PER", "not", "and", "->", "<->", "(", ")", ",", "'", "prev(", "exactly_one("]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join) | st.text(max_size=8))
def test_any_text_gives_a_usable_rule_or_an_input_error(text):
    rule = None
    with contextlib.suppress(InputError):
        rule = parse_rule(text, TAGS, "tagging")
    if rule is not None:
        penalties = Group([rule]).penalties(Factorised(torch.zeros(2, 3, 3)), Semantics())
        assert penalties.isfinite().all()
