"""`check --suggest`, and pasting what it prints into the sweep file."""

import csv
import json
import random

import pytest
import yaml

from tests.cli.test_commands import cli  # noqa: F401
from tests.sweeps import toy_spec, write_spec
from tests.tasks.no_code import write_rows

AWKWARD = [
    *["young adult", "two  spaces", 'say "hi"', "it's", "key: value", "a #b", "back\\slash\\"],
    *["not", "or", "null", "1e3", "007", "sad :(", "a -> b", "x, y", "- dash", "*star", "[list]"],
    *["caf\u00e9 \U0001f600", "no\u00a0break", "zero\u200bwidth", "path", "bio", "prev"],
]


class Sweep:
    """A sweep file without rules, whose model does not exist."""

    def __init__(self, cli, folder, name, data, **options):  # noqa: F811
        self.cli, self.path = cli, folder / "sweep.yaml"
        for split, rows in data.items():
            if isinstance(rows, list):
                data = data | {split: write_rows(folder / f"{split}.jsonl", rows)}
        self.task = {"name": name, "encoder": "nobody/no-such-model", "data": data, **options}

    def check(self, *more, rules=""):
        """`rules` is the text that follows `rules:`."""
        text = yaml.safe_dump({"task": self.task}) + (f"  rules:\n{rules}" if rules else "")
        self.path.write_text(text, encoding="utf-8")
        return self.cli("check", self.path, *more).out

    def suggest(self, rules=""):
        if isinstance(rules, list):
            rules = f"    {json.dumps(rules, ensure_ascii=False)}".replace("\u00a0", "\\u00a0")
        return json.loads(self.check("--suggest", "--format", "json", rules=rules))

    def printed(self):
        return self.check("--suggest").partition("under `rules:`\n")[2]

    def assert_round_trips(self):
        """Both forms are accepted, leave nothing to suggest, and break as the evidence says."""
        found = self.suggest()
        pasted, listed = self.suggest(self.printed()), self.suggest(found["suggested"])
        for again in (pasted, listed):
            assert again["suggested"] == []
            assert not any(rule["violating"]["train"] for rule in again["rules"])
        assert [rule["violating"]["validation"] for rule in listed["rules"]] == [
            each["validation_support"] - each["validation_holds"] for each in found["evidence"]
        ]
        return found


@pytest.fixture
def sweep(cli, tmp_path):  # noqa: F811
    return lambda name, data, **options: Sweep(cli, tmp_path, name, data, **options)


def labelled(sets, times=1):
    return [{"text": f"{at} {own}", "labels": own} for at in range(times) for own in sets]


def tagged(rows, times=1):
    """Each row is a sentence's tags, and then perhaps its label."""
    return [
        {"words": ["w"] * len(tags), "tags": tags, **({"intent": label[0]} if label else {})}
        for tags, *label in rows * times
    ]


PETS = labelled([["pet", "dog"], ["pet", "cat"], ["pet"], ["car"], ["car"], []], 30)


def test_it_prints_rules_with_their_evidence(sweep):
    validation = labelled([["pet", "dog"], ["pet", "car"], ["car"]])
    pets = sweep("classification", {"train": PETS, "validation": validation})
    assert [" ".join(line.split()) for line in pets.printed().splitlines()[3:]] == [
        "# Implications",
        "- cat or dog -> pet # train 60; validation 1 of 1",
        "",
        "# Exclusions",
        "- at_most_one(cat, dog) # train 60; validation 1 of 1",
        "",
        "# Doubtful, as validation examples break them",
        "- at_most_one(car, pet) # train 150; validation 2 of 3",
    ]
    found = pets.assert_round_trips()
    assert found["suggested"][:2] == ["cat -> pet", "dog -> pet"]
    assert found["evidence"][0] == {
        "rule": "cat -> pet",
        "kind": "implication",
        "support": 30,
        "validation_support": 0,
        "validation_holds": 0,
    }


def test_the_test_labels_change_nothing(sweep):
    data = {"train": PETS, "validation": PETS[:6]}
    test = labelled([["dog", "cat", "car"], [f"a{at}" for at in range(500)]], 5)
    without = sweep("classification", data).suggest()
    assert (
        sweep("classification", data | {"test": test}).suggest()["evidence"] == without["evidence"]
    )


def test_awkward_labels_survive_pasting(sweep):
    sets = [[label, parent] for label, parent in zip(AWKWARD[:12], AWKWARD[12:], strict=True)]
    train = labelled([*sets, *([parent] for parent in AWKWARD[12:])], 20)
    validation = labelled([[label] for label in AWKWARD[:6]])
    found = sweep("classification", {"train": train, "validation": validation}).assert_round_trips()
    assert sorted(found["labels"]) == sorted(AWKWARD)
    assert [each["kind"] for each in found["evidence"]] == ["implication"] * 12 + ["exclusion"]


def test_without_rules_check_works_and_a_sweep_is_refused(sweep, cli):  # noqa: F811
    pets = sweep("classification", {"train": PETS, "validation": PETS[:6]})
    assert "states no rules yet" in pets.check(rules="\n")
    assert "suggested" not in json.loads(pets.check("--format", "json"))
    for command in (["train"], ["run", "--dry-run"]):
        assert "`check --suggest` proposes" in cli(*command, pets.path, expect=2).err


def test_it_says_why_it_has_nothing_to_offer(sweep, cli, tmp_path):  # noqa: F811
    rows = labelled(["dog", "cat"], 20)
    found = sweep("classification", {"train": rows, "validation": rows}).suggest()
    assert found["suggested"] == []
    assert "each example has one label" in found["warnings"][-1]
    few = sweep("classification", {"train": PETS[:6], "validation": PETS[:6]})
    assert "No rule to suggest" in few.check("--suggest")
    refused = cli("check", write_spec(tmp_path, toy_spec()), "--suggest", expect=2)
    assert "for the tasks classification and tagging" in refused.err


def spans(count, scheme="iob2", seed=0):
    """Sentences of spans in any order, in which only the scheme holds."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        tags = []
        for kind in rng.choices("OXY", k=6):
            length = rng.randint(1, 4)
            prefixes = "B" + "I" * (length - 1)
            if scheme == "bioes":
                prefixes = "S" if length == 1 else prefixes[:-1] + "E"
            tags += ["O"] if kind == "O" else [f"{prefix}-{kind}" for prefix in prefixes]
        rows.append([tags])
    return rows


@pytest.mark.parametrize("scheme", ["iob2", "bioes"])
def test_well_formed_spans_give_bio_alone(sweep, scheme):
    validation = tagged([*spans(5, scheme, seed=1), [["O", "I-X"]]])
    data = {"train": tagged(spans(100, scheme)), "validation": validation}
    (found,) = sweep("tagging", data).assert_round_trips()["evidence"]
    long = sum(any(tag.startswith(("I-", "E-")) for tag in row["tags"]) for row in validation)
    assert found["rule"] == "bio"
    assert (found["validation_holds"], found["validation_support"]) == (long - 1, long)


def test_one_ill_formed_span_leaves_the_rule_of_the_other_type(sweep):
    data = {"train": tagged([*spans(100), [["O", "I-X"]]]), "validation": tagged(spans(5))}
    assert "I-Y -> prev(B-Y, I-Y)" in sweep("tagging", data).assert_round_trips()["suggested"]


def test_a_span_that_occurs_once_needs_no_rule_against_following_itself(sweep):
    rows = [row for row in spans(1500) if row[0].count("B-X") == 1]
    found = sweep("tagging", {"train": tagged(rows), "validation": tagged(rows[:5])}).suggest()
    assert found["suggested"] == ["at_most_one(B-X)", "bio"]


def test_order_among_other_tags(sweep):
    rng, rows = random.Random(0), []
    while len(rows) < 400:
        tags = rng.choices(["the det", "noun", "verb", "adj", "not", "."], k=5)
        tags.insert(rng.randrange(6), "once")
        text = " ".join(tags) + " "
        if "verb verb" not in text and text.count("the det") == text.count("the det noun"):
            rows.append([tags])
    validation = tagged([[["verb", "verb", "once", "once"]], [["noun", "the det"]], *rows[:3]])
    found = sweep("tagging", {"train": tagged(rows), "validation": validation}).assert_round_trips()
    assert found["suggested"] == [
        "at_most_one(once)",
        '"the det" -> next(noun)',
        "verb -> not prev(verb)",
    ]


def test_a_word_without_gold_is_no_neighbour(sweep):
    train = tagged([*spans(100), [["B-X", "-1", "I-X"]]])
    found = sweep("tagging", {"train": train, "validation": tagged(spans(5))}).suggest()
    assert found["suggested"] == ["bio"]


def requests(types, count):
    """For each label, sentences with three spans of its types, or none, in any order."""
    rng = random.Random(0)
    return [
        [[f"B-{kind}" if kind else "O" for kind in rng.choices([*own, None], k=3)], label]
        for label, own in types.items()
        for _ in range(count)
    ]


def test_allowed_pairs(sweep):
    types = {"play": ["song", "time"], "1e3": ["city", "time"], "key: value": ["city", "007"]}
    train = [*requests(types, 80), [["B-rare", "O"], "play"], [["B-time"], "seldom"]]
    validation = [*requests(types, 2), [["B-song"], "1e3"]]
    data = {"train": tagged(train), "validation": tagged(validation)}
    intents = sweep("tagging", data, columns={"label": "intent"})
    (found,) = intents.assert_round_trips()["evidence"]
    # One example shows neither where a type may go, nor what a label may have.
    expected = {label: sorted([*own, "rare"]) for label, own in types.items()}
    assert found["rule"] == {"allowed": expected}
    assert (found["support"], found["validation_holds"], found["validation_support"]) == (241, 6, 7)


def test_a_tag_with_the_name_of_a_label_is_told_apart(sweep):
    rows = [[["verb", "noun", "noun"], "verb"], [["noun", "noun", "verb"], "other"]]
    data = dict.fromkeys(["train", "validation"], tagged(rows, 30))
    found = sweep("tagging", data, columns={"label": "intent"}).assert_round_trips()
    assert "at_most_one(tags:verb)" in found["suggested"]


def corpus(folder):
    names = {"train": "train", "validation": "dev", "test": "test"}
    return {split: str(folder / f"{name}.jsonl.gz") for split, name in names.items()}


def test_clinc150_gives_its_hierarchy_and_nothing_that_its_test_labels_break(sweep, corpora):
    clinc = sweep("classification", corpus(corpora / "clinc150"), columns={"label": "labels"})
    with (corpora / "clinc150" / "hierarchy.csv").open() as file:
        edges = {f"{r['child']} -> {r['parent']}" for r in csv.DictReader(file) if r["parent"]}
    suggested = clinc.suggest()["suggested"]
    assert len(edges) == 150
    assert {rule for rule in suggested if "->" in rule} == edges
    pasted = clinc.suggest(clinc.printed())
    rules = pasted["rules"]
    assert pasted["suggested"] == []
    assert {(rule["checked"]["test"], rule["violating"]["test"]) for rule in rules} == {(4500, 0)}
