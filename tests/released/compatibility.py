"""Which differences between two surfaces would break a program written against the older one."""

import re

POSITIONAL = ("positional_only", "positional_or_keyword")
VARIADIC = ("var_positional", "var_keyword")
MAY_GROW = ("parents", "searchable", "columns")


def breaks(old, new):
    """A line for each break between two sections of a surface."""
    found = []
    for name, facts in old.items():
        if name in new:
            found += [f"{name}: {problem}" for problem in entry_breaks(facts, new[name])]
            owner, _, member = name.rpartition(".")
            is_hook = member in old.get(owner, {}).get("abstract", ())
            if is_hook and len(new[name].get("parameters", ())) > len(facts.get("parameters", ())):
                found.append(f"{name}: has a parameter that users' overrides do not take")
        else:
            found.append(f"{name}: is gone")
    for name in new.keys() - old.keys():
        if new[name].get("required") and owner_of(name) in {"", *old}:
            found.append(f"{name}: is new and required")
    return sorted(found)


def unexcused(problems, undocumented, changelog):
    """The breaks of what the docs showed, less those that the changelog's upgrade steps name."""
    steps = re.split(r"^## Corrections", changelog, flags=re.MULTILINE)[0]

    def is_excused(name):
        is_named = f"`{name.removeprefix('tune_constraints.')}`" in steps
        return is_named or name in undocumented or owner_of(name) in undocumented

    return [line for line in problems if not is_excused(line.split(":")[0])]


def owner_of(name):
    return name[: max(name.rfind("."), name.rfind(" "), 0)]


def entry_breaks(old, new):
    for fact, before in old.items():
        now = new.get(fact)
        if fact == "parameters" and now is not None:
            yield from signature_breaks(before, now)
        elif fact in MAY_GROW or (fact == "choices" and now is not None):
            yield from (f"lost {item!r} from its {fact}" for item in before if item not in now)
        elif fact == "abstract":
            yield from (f"{item} is newly abstract" for item in now if item not in before)
        elif fact == "required":
            if now and not before:
                yield "is newly required"
        elif fact == "default" and old.get("required"):
            continue
        elif fact not in ("choices", "least", "most") and (fact not in new or now != before):
            yield f"its {fact} was {before!r} and is {now!r}"
    if "required" in old:
        yield from narrowings(old, new)


def narrowings(old, new):
    """A bound is [value, whether the value itself is accepted]."""
    if "choices" in new and "choices" not in old:
        yield f"accepts only {new['choices']}"
    for side, sign in [("least", -1), ("most", 1)]:
        if side in new:
            value, included = new[side]
            if side not in old or (sign * value, included) < (sign * old[side][0], old[side][1]):
                yield f"its {side} was {old.get(side)} and is {new[side]}"


def signature_breaks(old, new):
    by_name = {parameter["name"]: parameter for parameter in new}
    positional = [parameter for parameter in new if parameter["kind"] in POSITIONAL]
    kept = []
    for place, before in enumerate(old):
        name, kind = before["name"], before["kind"]
        if kind in VARIADIC:
            if not any(parameter["kind"] == kind for parameter in new):
                yield f"lost *{name}"
            elif kind == "var_positional" and len(positional) != place:
                yield f"*{name} starts at another position"
            continue
        now = by_name.get(name)
        if kind == "positional_only":
            now = positional[place] if place < len(positional) else None
        if now is None or (kind != "positional_only" and now["kind"] == "positional_only"):
            yield f"lost the parameter {name}"
            continue
        kept.append(now)
        if kind in POSITIONAL and positional[place : place + 1] != [now]:
            yield f"{name} is not at position {place}"
        if "default" in before and now.get("default", ...) != before["default"]:
            yield f"the default of {name} is not {before['default']!r}"
    for now in new:
        if now not in kept and "default" not in now and now["kind"] not in VARIADIC:
            yield f"{now['name']} is new and required"
