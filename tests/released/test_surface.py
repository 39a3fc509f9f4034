"""What a release's docs or examples show keeps working, unless the changelog has the step."""

import json
from abc import ABC, abstractmethod
from typing import Literal

import pytest
from pydantic import Field, create_model

from tests.released import surface
from tests.released.compatibility import breaks, unexcused
from tests.released.releases import FIXTURES, RELEASES

CHANGELOG = (FIXTURES.parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("section", surface.SECTIONS)
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_nothing_released_is_broken(release, section):
    released = json.loads((release / "surface.json").read_text())[section]
    assert released
    undocumented = (release / "undocumented.txt").read_text().splitlines()
    problems = breaks(released, surface.SECTIONS[section](release))
    problems = unexcused(problems, undocumented, CHANGELOG)
    assert not problems, "\n".join(problems)


def test_only_what_users_were_shown_is_protected(tmp_path):
    files = {
        "README.md": "Call `core.quoted`, or any prose.\n```python\nimport tune_constraints\n```",
        "docs/development.md": "`internal`",
        "examples/task.py": "core.Used()()",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    shown = [f"tune_constraints.core.{name}" for name in ("Used", "Used.__call__", "quoted")]
    hidden = [f"tune_constraints.core.{name}" for name in ("Used.part", "internal", "prose")]
    old = {name: {} for name in shown + hidden}
    undocumented = surface.undocumented({"python": old}, surface.shown_words(tmp_path))
    assert undocumented == hidden
    problems = unexcused(breaks(old, {}), undocumented, "")
    assert problems == sorted(f"{name}: is gone" for name in shown)


def test_only_an_upgrade_step_excuses_a_break():
    problems = ["tune_constraints.core.a: is gone", "tune_constraints.core.b: is gone"]
    changelog = "- `core.a` is gone: use `core.c`.\n\n## Corrections\n\n`core.b` was wrong."
    assert unexcused(problems, [], changelog) == problems[1:]


@pytest.mark.parametrize(
    ("changed", "problem"),
    [
        (lambda a, b=1, *, c=2: 0, None),
        (lambda a=0, b=1, d=3, c=2, *, e=4, **more: 0, None),
        (lambda a, *, c=2: 0, "lost the parameter b"),
        (lambda x, b=1, *, c=2: 0, "lost the parameter a"),
        (lambda a, /, b=1, *, c=2: 0, "lost the parameter a"),
        (lambda a, d=0, b=1, *, c=2: 0, "b is not at position 1"),
        (lambda a, *, b=1, c=2: 0, "b is not at position 1"),
        (lambda a, b=5, *, c=2: 0, "the default of b"),
        (lambda a, b=1, *, c: 0, "the default of c"),
        (lambda a, b=1, *, c=2, d: 0, "d is new and required"),
    ],
)
def test_a_changed_signature_is_judged(changed, problem):
    old, new = (surface.member_entries("f", staticmethod(f)) for f in (_released, changed))
    _assert_judged(breaks(old, new), problem)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"more": (int, 0), "size": (float, Field(2, ge=0))}, None),
        ({"kind": (Literal["a", "b", "c"], "a")}, None),
        ({"size": None}, "size: is gone"),
        ({"more": (int, ...)}, "more: is new and required"),
        ({"size": (int, Field(3, ge=1, le=9))}, "its default was 2"),
        ({"size": (int, Field(2, gt=1, le=9))}, "its least"),
        ({"size": (int, Field(2, ge=1, le=8))}, "its most"),
        ({"kind": (Literal["a"], "a")}, "lost 'b'"),
        ({"kind": (Literal["a", "b"], ...)}, "newly required"),
    ],
)
def test_a_changed_block_of_settings_is_judged(fields, problem):
    def keys(fields):
        model = create_model("Block", **{key: field for key, field in fields.items() if field})
        return {"block": {}} | surface.settings_keys(model, "block.")

    old = {"size": (int, Field(2, ge=1, le=9)), "kind": (Literal["a", "b"], "a")}
    _assert_judged(breaks(keys(old), keys(old | fields)), problem)


@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ({"more": lambda self: 0}, None),
        ({"hook": lambda self, a: 0}, None),
        ({"more": abstractmethod(lambda self: 0)}, "more is newly abstract"),
        ({"hook": abstractmethod(lambda self, a, b=0: 0)}, "overrides do not take"),
        ({"size": None}, "size: is gone"),
    ],
)
def test_a_changed_class_is_judged(members, problem):
    def entries(members, module):
        kept = {name: member for name, member in members.items() if member}
        cls = type("C", (ABC,), kept | {"__module__": f"tune_constraints.{module}"})
        return surface.class_entries("C", cls, {})

    old = {"hook": abstractmethod(lambda self, a: 0), "size": property(lambda self: 0)}
    _assert_judged(breaks(entries(old, "_here"), entries(old | members, "_there")), problem)


def _released(a: int, b: int = 1, *, c: int = 2): ...


def _assert_judged(found, problem):
    if problem is None:
        assert found == []
    else:
        assert any(problem in line for line in found), found
