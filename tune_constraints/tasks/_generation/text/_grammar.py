"""Grammars for llguidance, under which a model can write only texts that obey some rules."""

import json
import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from tune_constraints.core import InputError
from tune_constraints.tasks._generation.text._calls import require_libraries
from tune_constraints.tasks._generation.text._decoding import Decoding, vocabulary_of
from tune_constraints.tasks._generation.text._json import Schema, subschemas
from tune_constraints.tasks._generation.text._portable_pattern import (
    CODE_POINTS,
    NotCovered,
    literal_characters,
    one_of,
    portable,
)
from tune_constraints.tasks._generation.text._rules import TextRule

# Without this option llguidance would force the tokenizer's own spelling of a fixed text, which in
# SentencePiece begins with a space and may hold the unknown token.
_HEADER = '%llguidance {"no_forcing": true}'
_WHITESPACE = r" |\n[ \t]{0,12}"  # Bounded, so that a weak model cannot pad for ever.
# A text is stripped before it is judged, so spaces at its ends must not count towards a match.
_STRIPPED = r"(?s)(?:[^\s\x1c-\x1f](?:.*[^\s\x1c-\x1f])?)?"


class Grammar:
    """One `json` rule, or any number of `regex` rules. Make it with `grammar_of`.

    Attributes:
        rules: The names of the rules that a text obeys if it ends under this grammar.
    """

    def __init__(self, rules: Sequence[TextRule]) -> None:
        from llguidance import LLTokenizer

        self.rules = tuple(rule.name for rule in rules)
        self._subject = f"the rule {' with '.join(map(repr, self.rules))}"
        self._patterns = [rule.options.regex for rule in rules if rule.options.regex is not None]
        self._schema: Schema | None = None
        if isinstance(schema := rules[0].options.json_schema, dict):
            self._schema = _portable_schema(schema)
        if problem := _first_problem(self._matcher(LLTokenizer("byte"), [CODE_POINTS])):
            raise NotCovered(problem)

    def start(
        self, tokenizer: Any, rows: int, vocabulary_size: int, end_ids: Sequence[int]
    ) -> Decoding:
        """Begin `rows` texts, for a model with `vocabulary_size` logits.

        Raises:
            InputError: If the tokenizer cannot write what the rules need.
        """
        vocabulary = vocabulary_of(tokenizer, vocabulary_size, end_ids)
        missing = sorted(char for char in self._characters() if not vocabulary.can_write(char))
        matcher = self._matcher(vocabulary.tokenizer, vocabulary.alphabet)
        problem = _first_problem(matcher)
        # An expression is narrowed to the alphabet and so avoids what is missing. A schema is not.
        if problem or (missing and self._schema is not None):
            lacks = f"it has no token for {', '.join(map(repr, missing[:20]))}"
            raise InputError(
                f"{self._subject} cannot be enforced with the tokenizer of {vocabulary.name}: "
                f"{lacks if missing else problem}. Choose a model that can write what it needs"
            )
        return Decoding(matcher, rows, vocabulary, self._subject)

    def _matcher(self, tokenizer: Any, alphabet: Sequence[range]) -> Any:
        """The text may follow one space, as SentencePiece starts every text."""
        from llguidance import LLMatcher

        if self._schema is not None:
            lines = ['start: " "? value', f"value: %json {json.dumps(self._schema)}"]
        else:
            parts = [*map(portable, [*self._patterns, _STRIPPED]), f"{one_of(alphabet)}*"]
            lines = ["start: TEXT", f"TEXT: / ?/ ({' & '.join(f'/{part}/' for part in parts)})"]
        return LLMatcher(tokenizer, "\n".join([_HEADER, *lines]), log_level=0)

    def _characters(self) -> set[str]:
        """The characters that the rules spell out."""
        characters = {char for pattern in self._patterns for char in literal_characters(pattern)}
        for part in subschemas(self._schema or {}):
            kinds = part.get("type", [])
            values = [*part.get("enum", ()), *([part["const"]] if "const" in part else [])]
            if "object" in kinds or "properties" in part or "required" in part:
                values.append(
                    dict.fromkeys([*part.get("properties", ()), *part.get("required", ())], "")
                )
            if "array" in kinds:
                values.append([])
            for value in values:
                characters.update(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
        return characters


def grammar_of(rules: Sequence[TextRule]) -> Grammar | None:
    """The grammar of the first `regex` or `json` rule that can have one, and of those that join it.

    Regular expressions join one another. A `json` rule stands alone.
    """
    return _cover(rules)[0]


def uncovered(rules: Sequence[TextRule]) -> dict[str, str]:
    """For each `regex` or `json` rule that `grammar_of` leaves out, by name, the reason."""
    return _cover(rules)[1]


def _cover(rules: Sequence[TextRule]) -> tuple[Grammar | None, dict[str, str]]:
    grammar, reasons = None, {}
    covered: list[TextRule] = []
    for rule in (rule for rule in rules if rule.kind in ("regex", "json")):
        require_libraries("Decoding under a grammar", "llguidance")
        if covered and "json" in (rule.kind, covered[0].kind):
            reasons[rule.name] = (
                f"the grammar is that of the earlier rule {covered[0].name!r}, and a schema cannot "
                "share one with another rule"
            )
            continue
        try:
            grammar = Grammar([*covered, rule])
            covered.append(rule)
        except NotCovered as reason:
            reasons[rule.name] = str(reason)
    return grammar, reasons


def _first_problem(matcher: Any) -> str:
    """Why the grammar did not compile or allows no text; empty if all is well."""
    matcher.compute_bitmask()
    problem = re.sub(r"^at \d+\(\d+\): ", "", matcher.get_error().partition("\n")[0])
    if problem == "NoExtensionBias":
        return "no text without spaces at its ends obeys it and the rules before it"
    return f"llguidance says: {problem:.300}" if problem else ""


def _portable_schema(schema: Schema) -> Schema:
    """A copy for llguidance, which refuses what it lacks, apart from the cases here."""
    schema = deepcopy(schema)
    if "draft-03" in (draft := schema.get("$schema", "2020-12")):
        raise NotCovered("a grammar needs draft 4 of JSON Schema, or a later one")
    for part in subschemas(schema):
        if "prefixItems" in part and "2020-12" not in draft:
            raise NotCovered("`prefixItems` is not a keyword in the schema's draft")
        if "patternProperties" in part:
            raise NotCovered("a grammar may read `patternProperties` otherwise than the rule does")
        if part.get("minProperties", 0) > 1:
            raise NotCovered("a grammar cannot keep keys distinct, as `minProperties` needs")
        if "pattern" in part:
            part["pattern"] = f"^{portable(part['pattern'], anywhere=True)}$"
    return schema | {"x-guidance": {"whitespace_pattern": _WHITESPACE}}
