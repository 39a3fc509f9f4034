"""Rules written as text. They are parsed by recursive descent, and never evaluated as Python.

rule        = implication ["<->" implication]
implication = either ["->" implication]
either      = both {"or" both}
both        = operand {"and" operand}
operand     = "not" operand | "(" rule ")" | function "(" arguments ")" | label
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal

from tune_constraints._wording import unknown
from tune_constraints.constraints._constraint import Rule
from tune_constraints.constraints.formulas._formula import EACH, And, Formula, Iff, Is, Or
from tune_constraints.constraints.formulas._quantifiers import AtMostOne, Exists, ForAll
from tune_constraints.constraints.parsing._tokens import Token, Tokens
from tune_constraints.core import InputError

Kind = Literal["single_label", "multi_label", "tagging"]

MAX_DEPTH = 32

_COUNTS = ("at_most_one", "at_least_one", "exactly_one")
_SHIFTS = {"prev": -1, "next": 1}
_FUNCTIONS = {
    "single_label": _COUNTS,
    "multi_label": _COUNTS,
    "tagging": (*_COUNTS, "every", *_SHIFTS),
}


def parse_rule(
    text: str,
    labels: Sequence[str],
    kind: Kind = "multi_label",
    *,
    name: str | None = None,
    group: str | None = None,
) -> Rule:
    """The rule that `text` states, such as `scifi -> fiction`. By default `text` is its name.

    Args:
        text: Label names joined by `not`, `and`, `or`, `->` and `<->`, and counts such as
            `at_most_one(a, b)`.
        labels: The L label names, in the model's order.
        kind: The layout of the logits. `single_label` is [B, L]. `multi_label` is [B, L, 2],
            where 1 means that the label applies. `tagging` is [B, words, L].
        name: What messages call the rule.
        group: The group that the rule is judged in. By default it is a group of its own.

    Raises:
        InputError: With a caret under the place where `text` goes wrong.
    """
    if kind not in _FUNCTIONS:
        raise InputError(unknown("kind", kind, _FUNCTIONS))
    formula = _Parser(Tokens(text), {label: at for at, label in enumerate(labels)}, kind).whole()
    while isinstance(formula, ForAll):  # A rule already demands all of its groundings.
        formula = formula.parts[0]
    return Rule(name or " ".join(text.split()), formula, group=group)


class _Parser:
    def __init__(self, tokens: Tokens, labels: Mapping[str, int], kind: Kind) -> None:
        self._tokens, self._labels, self._kind = tokens, labels, kind
        self._depth, self._position, self._counting = 0, EACH, False

    def whole(self) -> Formula:
        formula = self._rule()
        if self._tokens.next.kind != "end":
            raise self._unexpected("the end of the rule")
        return formula

    def _rule(self) -> Formula:
        formula = self._implication()
        if self._tokens.skip("<->"):
            formula = Iff(formula, self._implication())
        if self._tokens.at("<->"):
            message = "a chain of <-> is ambiguous; write (a <-> b) and (b <-> c)"
            raise self._tokens.error(self._tokens.next, message)
        return formula

    def _implication(self) -> Formula:
        formula = _join(Or, self._separated("or", self._both))
        if not self._tokens.skip("->"):
            return formula
        with self._deeper():
            return formula >> self._implication()

    def _both(self) -> Formula:
        return _join(And, self._separated("and", self._operand))

    def _operand(self) -> Formula:
        with self._deeper():
            if self._tokens.skip("not"):
                return ~self._operand()
            if self._tokens.skip("("):
                formula = self._rule()
            else:
                token = self._tokens.take()
                if token.kind != "word" or not self._tokens.skip("("):
                    return self._atom([self._label(token)])
                formula = self._call(token)
            if not self._tokens.skip(")"):
                raise self._unexpected("')'")
            return formula

    def _call(self, function: Token) -> Formula:
        if function.text not in _FUNCTIONS[self._kind]:
            message = unknown("function", function.text, _FUNCTIONS[self._kind], brief=True)
            raise self._tokens.error(function, message)
        members = self._over_words(function) if self._kind == "tagging" else self._label_list()
        if function.text in _SHIFTS:
            return members
        if function.text == "every":
            return ForAll(members)
        if function.text == "at_least_one":
            return Exists(members)
        at_most_one = ForAll(AtMostOne(members))
        return at_most_one if function.text == "at_most_one" else at_most_one & Exists(members)

    def _over_words(self, function: Token) -> Formula:
        """A function's arguments, joined by `or`, as a formula about one word."""
        outer = self._position, self._counting
        if function.text in _COUNTS and self._counting:
            raise self._tokens.error(function, "one count cannot be inside another")
        if function.text in _COUNTS:
            self._counting = True
        shift = _SHIFTS.get(function.text)
        self._position = EACH if shift is None else self._position + shift
        formula = _join(Or, self._separated(",", self._rule))
        self._position, self._counting = outer
        if not formula.ranges_over_positions:
            message = f"{function.text} needs a statement about a word, not about the sentence"
            raise self._tokens.error(function, message)
        return formula

    def _label_list(self) -> Formula:
        found: dict[int, None] = {}
        while not found or self._tokens.skip(","):
            token = self._tokens.take()
            if (label := self._label(token)) in found:
                raise self._tokens.error(token, f"{token} is in this list twice")
            found[label] = None
        if not self._tokens.at(")"):
            message = f"expected ',' or ')' in this list of labels, found {self._tokens.next}"
            raise self._tokens.error(self._tokens.next, message)
        return self._atom(list(found))

    def _label(self, token: Token) -> int:
        if token.kind not in ("word", "quoted"):
            raise self._tokens.error(token, f"expected a label, found {token}")
        if token.text not in self._labels:
            message = unknown("label", token.text, self._labels, brief=True)
            if spaced := [name for name in self._labels if name.startswith(f"{token.text} ")]:
                message = f'unknown label {token}. A name with spaces needs quotes: "{spaced[0]}"'
            raise self._tokens.error(token, message)
        return self._labels[token.text]

    def _atom(self, labels: list[int]) -> Formula:
        if self._kind == "multi_label":
            return Is(1, at=labels)
        return Is(labels, at=self._position if self._kind == "tagging" else 0)

    def _separated(self, symbol: str, read: Callable[[], Formula]) -> list[Formula]:
        parts = [read()]
        while self._tokens.skip(symbol):
            parts.append(read())
        return parts

    def _unexpected(self, closing: str) -> InputError:
        token = self._tokens.next
        message = f"expected 'and', 'or', '->', '<->' or {closing}, found {token}"
        return self._tokens.error(token, message)

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            message = f"the rule is nested more than {MAX_DEPTH} deep; split it"
            raise self._tokens.error(self._tokens.next, message)
        yield
        self._depth -= 1


def _join(connective: type[And | Or], parts: Sequence[Formula]) -> Formula:
    """A balanced tree, so that a long list does not make a deep formula."""
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    return connective(_join(connective, parts[:middle]), _join(connective, parts[middle:]))
