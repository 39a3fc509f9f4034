"""Expressions and schemas are accepted up to each limit, and refused past it."""

import json

import pytest

from tests.tasks.generation.test_text_rules import parse, rule
from tune_constraints.core import InputError
from tune_constraints.tasks._generation.text import read_rules

TOO_LARGE = "more than 200,000 characters with its repeats written out"


def arrays(levels):
    return json.loads('{"items":' * (levels - 1) + '{"type": "integer"}' + "}" * (levels - 1))


def chain(length):
    parts = {f"d{at}": {"$ref": f"#/$defs/d{at + 1}"} for at in range(length - 2)}
    return {"$ref": "#/$defs/d0", "$defs": parts | {f"d{length - 2}": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("entry", "obeys", "breaks"),
    [
        ({"regex": "a{200000}"}, "a" * 200_000, "a"),
        ({"regex": "(?s).{1,100000000}"}, "a", ""),
        ({"regex": r"a\{9999999}[{9999999}]"}, "a{9999999}9", "a"),
        ({"regex": "(?x) a # b{9999999}"}, "a", "b"),
        ({"regex": "(" * 50 + "a" + ")" * 50}, "a", "b"),
        ({"regex": "|".join(f"word{n}" for n in range(10_000))}, "word9999", "word"),
        ({"json": arrays(64)}, "[" * 63 + "1" + "]" * 63, "[" * 63 + "[]" + "]" * 63),
        ({"json": chain(64)}, "1", "[]"),
        ({"json": {"type": "array", "items": {"$ref": "#"}}}, "[" * 100 + "]" * 100, "[[1]]"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_rule_within_the_limits_judges(entry, obeys, breaks):
    made = rule(**entry)
    assert made.degree({}, obeys) == 0 < made.degree({}, breaks)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"regex": "a{200001}"}, TOO_LARGE),
        ({"regex": "((a{100}){100}){100}"}, TOO_LARGE),
        ({"regex": "(?x) (a{1 000}) # a thousand times \n {1 000}"}, TOO_LARGE),
        ({"regex": "(" * 18 + "a" + ")+" * 18}, TOO_LARGE),
        ({"regex": "a" * 200_001}, "has 200,001 characters, and the most is 200,000"),
        ({"regex": "(" * 51 + "a" + ")" * 51}, "brackets nested more than 50 deep"),
        ({"json": {"items": {"pattern": "a{200001}"}}}, TOO_LARGE),
        ({"json": {"patternProperties": {"(" * 999 + ")" * 999: {}}}}, "more than 50 deep"),
        ({"json": arrays(65)}, "nested more than 64 levels deep"),
        ({"json": arrays(200)}, "nested more than 64 levels deep"),
        ({"json": {"title": "a" * 2**20}}, "more than 1,048,576 characters"),
        ({"json": chain(65)}, "through more than 64 schemas"),
        ({"json": {"anyOf": [{"type": "null"}, {"$ref": "#"}]}}, "go in a circle"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_rule_past_a_limit_is_refused(entry, message):
    with pytest.raises(InputError, match=rf"task\.rules\.0\.\w+: .*{message}"):
        rule(**entry)


def test_the_expressions_of_all_rules_share_one_limit():
    entries = [{"regex": "a{100000}"}, {"json": {"pattern": "b{100000}"}}, {"regex": "c"}]
    assert len(read_rules(parse(*entries[:2]).rules)) == 2
    with pytest.raises(InputError, match=r"rules\.2\.regex: .* together have more than 200,000"):
        read_rules(parse(*entries).rules)


def test_a_schema_file_too_deep_to_parse_is_refused(tmp_path):
    (tmp_path / "schema.json").write_text('{"items":' * 50_000 + "{}" + "}" * 50_000)
    with pytest.raises(InputError, match="nested more than 64 levels deep"):
        rule(json=str(tmp_path / "schema.json"))


def test_a_stored_rule_past_the_limits_still_judges():
    entries = [{"regex": "a{200001}|1"}, {"json": arrays(70)}]
    stored = read_rules(parse(*entries).rules, entries)
    assert [each.degree({}, "1") for each in stored] == [0, 0]
