"""Rules written as text. They are parsed by recursive descent, and never run as code.

The grammar:

    rule        = implication ["<->" implication]
    implication = disjunction ["->" implication]
    disjunction = conjunction {"or" conjunction}
    conjunction = operand {"and" operand}
    operand     = "not" operand | "(" rule ")" | function "(" arguments ")" | label
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from tune_constraints.constraints._constraint import Rule
from tune_constraints.constraints._heads import Head, Heads
from tune_constraints.constraints.formulas._fact import Fact
from tune_constraints.constraints.formulas._formula import (
    EACH,
    And,
    Formula,
    Given,
    Iff,
    Is,
    Or,
    Position,
)
from tune_constraints.constraints.formulas._quantifiers import AtMostOne, Exists, ForAll
from tune_constraints.core import InputError
from tune_constraints.core._errors import unknown

MAX_LENGTH = 20_000

_KEYWORDS = ("not", "and", "or")
_CONTEXT_CHARACTERS = 40  # The characters that an error shows on each side of its place.
_TOKEN = re.compile(
    r"""(?P<symbol> <-> | -> | [(),] )
    | (?P<quoted> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | (?P<word> (?!["']) (?: (?!<->|->) [^\s(),] )+ )
    | \S""",
    re.VERBOSE | re.DOTALL,
)

Kind = Literal["single_label", "multi_label", "tagging"]

_Label = tuple[Head | None, int]

MAX_DEPTH = 32

_COUNTS = ("at_most_one", "at_least_one", "exactly_one")
_SHIFTS = {"prev": -1, "next": 1}
_FUNCTIONS = {
    "single_label": (*_COUNTS, "fact"),
    "multi_label": (*_COUNTS, "fact"),
    "tagging": (*_COUNTS, "every", *_SHIFTS, "fact", "at"),
}
_COLUMN = re.compile(r"(?P<name>.+)\[(?P<entry>each|[0-9]{1,9})\]")
_NUMBER = re.compile(r"[0-9]{1,9}")


class Token(NamedTuple):
    """`text` is without its quotes; `start` and `end` are the place in the rule."""

    kind: Literal["symbol", "word", "quoted", "end"]
    text: str
    start: int
    end: int

    def __str__(self) -> str:
        return "the end of the rule" if self.kind == "end" else f"{self.text!r:.60}"


class Tokens:
    """A rule's tokens, read from left to right."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"expected a rule as text, such as 'a -> b', found {text!r:.100}")
        if len(text) > MAX_LENGTH:
            raise InputError(
                f"a rule has at most {MAX_LENGTH:,} characters, found {len(text):,}; split it"
            )
        self._text = text.rstrip()
        end = Token("end", "", len(self._text), len(self._text) + 1)
        self._remaining = [*map(self._token, _TOKEN.finditer(text)), end][::-1]

    @property
    def next(self) -> Token:
        return self._remaining[-1]

    def take(self) -> Token:
        return self.next if self.next.kind == "end" else self._remaining.pop()

    def at(self, symbol: str) -> bool:
        return self.next.kind == "symbol" and self.next.text == symbol

    def skip(self, symbol: str) -> bool:
        """Take the next token if it is `symbol`."""
        if not self.at(symbol):
            return False
        self.take()
        return True

    def error(self, token: Token, message: str) -> InputError:
        """`message`, then the rule around `token` with carets under it."""
        end = min(token.end, token.start + _CONTEXT_CHARACTERS)
        first, last = max(0, token.start - _CONTEXT_CHARACTERS), end + _CONTEXT_CHARACTERS
        before, after = self._text[first : token.start], self._text[token.start : last]
        if first > 0:
            before = f"...{before}"
        if last < len(self._text):
            after = f"{after}..."
        line = "".join(c if c.isprintable() else " " for c in before + after)
        carets = "^" * max(1, _width(self._text[token.start : end]))
        return InputError(f"{message}\n    {line}\n    {' ' * _width(before)}{carets}")

    def _token(self, match: re.Match[str]) -> Token:
        text, place = match[0], match.span()
        if match["quoted"]:
            return Token("quoted", re.sub(r"""\\(["'\\])""", r"\1", text[1:-1]), *place)
        if match["symbol"] or text in _KEYWORDS:
            return Token("symbol", text, *place)
        if match["word"]:
            return Token("word", text, *place)
        raise self.error(Token("symbol", text, *place), "this quotation mark is never closed")


def _width(text: str) -> int:
    """The columns that `text` takes in a terminal."""
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def parse_rule(
    text: str,
    labels: Sequence[str] | Heads,
    kind: Kind = "multi_label",
    *,
    name: str | None = None,
    group: str | None = None,
) -> Rule:
    """The rule that `text` states, such as `scifi -> fiction`. By default `text` is its name.

    Args:
        text: Label names joined by `not`, `and`, `or`, `->` and `<->`, and counts such as
            `at_most_one(a, b)`.
        labels: The L label names, in the model's order. Or the output's `Heads`: the rule is then
            read as for `tagging`, and `HEAD:LABEL` tells apart labels that share a name.
        kind: The layout of the logits. `single_label` is [B, L]. `multi_label` is [B, L, 2],
            where 1 means that the label applies. `tagging` is [B, words, L].
        name: What messages call the rule.
        group: The group that the rule is judged in. By default it is a group of its own.

    Raises:
        InputError: With a caret under the place where `text` goes wrong.
    """
    if kind not in _FUNCTIONS:
        raise InputError(unknown("kind", kind, _FUNCTIONS))
    if isinstance(labels, Heads):
        parser = _Parser(Tokens(text), _labels_by_name(labels), "tagging")
    else:
        parser = _Parser(Tokens(text), {name: [(None, at)] for at, name in enumerate(labels)}, kind)
    formula = parser.whole()
    while isinstance(formula, ForAll):  # A rule already demands all of its groundings.
        formula = formula.parts[0]
    return Rule(name or " ".join(text.split()), formula, group=group)


def _labels_by_name(heads: Heads) -> dict[str, list[_Label]]:
    """The labels that each name may stand for, with its head's name before it or without."""
    candidates: dict[str, list[_Label]] = {}
    for head in heads.values():
        for index, label in enumerate(head.labels):
            for name in (label, f"{head.name}:{label}"):
                candidates.setdefault(name, []).append((head, index))
    return candidates


class _Parser:
    def __init__(self, tokens: Tokens, labels: Mapping[str, list[_Label]], kind: Kind) -> None:
        self._tokens, self._labels, self._kind = tokens, labels, kind
        self._depth, self._position, self._counting = 0, EACH, False
        self._fixed_position: int | Given | None = None  # Within at(), where its labels are.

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
        formula = _join(Or, self._separated("or", self._conjunction))
        if not self._tokens.skip("->"):
            return formula
        with self._nested():
            return formula >> self._implication()

    def _conjunction(self) -> Formula:
        return _join(And, self._separated("and", self._operand))

    def _operand(self) -> Formula:
        with self._nested():
            if self._tokens.skip("not"):
                return ~self._operand()
            if self._tokens.skip("("):
                formula = self._rule()
            else:
                token = self._tokens.take()
                if token.kind != "word" or not self._tokens.skip("("):
                    return self._atom(token)
                formula = self._call(token)
            if not self._tokens.skip(")"):
                raise self._unexpected("')'")
            return formula

    def _call(self, function: Token) -> Formula:
        if function.text not in _FUNCTIONS[self._kind]:
            message = unknown("function", function.text, _FUNCTIONS[self._kind], brief=True)
            raise self._tokens.error(function, message)
        if function.text == "fact":
            return self._fact()
        if self._fixed_position is not None:
            raise self._tokens.error(function, f"{function.text} cannot be inside at")
        if function.text == "at":
            return self._at()
        members = self._word_formula(function) if self._kind == "tagging" else self._label_list()
        if function.text in _SHIFTS:
            return members
        if function.text == "every":
            return ForAll(members)
        if function.text == "at_least_one":
            return Exists(members)
        at_most_one = ForAll(AtMostOne(members))
        return at_most_one if function.text == "at_most_one" else at_most_one & Exists(members)

    def _fact(self) -> Formula:
        """`fact(COLUMN)`, or `fact(COLUMN, 2, 3)` for a column that has either value."""
        name, entry = self._column()
        values = []
        while self._tokens.skip(","):
            token = self._tokens.take()
            if not _NUMBER.fullmatch(token.text):
                raise self._tokens.error(token, f"expected a whole number, found {token}")
            values.append(int(token.text))
        return _join(Or, [Fact(name, value, entry) for value in values or [1]])

    def _at(self) -> Formula:
        """`at(2, ...)` or `at(COLUMN, ...)`: statements, joined by `or`, about one position."""
        if _NUMBER.fullmatch(self._tokens.next.text):
            self._fixed_position = int(self._tokens.take().text)
        else:
            self._fixed_position = Given(*self._column())
        if not self._tokens.skip(","):
            message = f"expected ',' and what holds at that position, found {self._tokens.next}"
            raise self._tokens.error(self._tokens.next, message)
        formula = _join(Or, self._separated(",", self._rule))
        self._fixed_position = None
        return formula

    def _column(self) -> tuple[str, int | Position]:
        """A column of the batch, and which of its entries: `NAME`, `NAME[2]` or `NAME[each]`."""
        token = self._tokens.take()
        if token.kind not in ("word", "quoted") or not token.text:
            raise self._tokens.error(token, f"expected a column of the batch, found {token}")
        if (match := _COLUMN.fullmatch(token.text)) is None:
            return token.text, 0
        if match["entry"] != "each":
            return match["name"], int(match["entry"])
        if self._position != EACH:
            raise self._tokens.error(token, "a column cannot be read inside prev or next")
        return match["name"], EACH

    def _word_formula(self, function: Token) -> Formula:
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
        labels: dict[int, None] = {}
        while not labels or self._tokens.skip(","):
            token = self._tokens.take()
            if (label := self._label(token)[1]) in labels:
                raise self._tokens.error(token, f"{token} is in this list twice")
            labels[label] = None
        if not self._tokens.at(")"):
            message = f"expected ',' or ')' in this list of labels, found {self._tokens.next}"
            raise self._tokens.error(self._tokens.next, message)
        return self._example_atom(list(labels))

    def _label(self, token: Token) -> _Label:
        if token.kind not in ("word", "quoted"):
            raise self._tokens.error(token, f"expected a label, found {token}")
        if token.text not in self._labels:
            message = unknown("label", token.text, self._labels, brief=True)
            if spaced := [name for name in self._labels if name.startswith(f"{token.text} ")]:
                message = f'unknown label {token}. A name with spaces needs quotes: "{spaced[0]}"'
            raise self._tokens.error(token, message)
        candidates = self._labels[token.text]
        if len(candidates) > 1:
            spellings = " or ".join(
                f"{h.name}:{h.labels[at]}" for h, at in candidates if h is not None
            )
            raise self._tokens.error(token, f"{token} is in several heads; write {spellings}")
        return candidates[0]

    def _atom(self, token: Token) -> Formula:
        head, label = self._label(token)
        if self._kind != "tagging":
            return self._example_atom([label])
        if self._fixed_position is not None:
            return Is(label, self._fixed_position, head)
        if head is None or head.positions != 1:
            return Is(label, self._position, head)
        if self._position != EACH:
            message = f"{token} is about the whole example, so it cannot be inside prev or next"
            raise self._tokens.error(token, message)
        return Is(label, 0, head)

    def _example_atom(self, labels: list[int]) -> Formula:
        return Is(1, at=labels) if self._kind == "multi_label" else Is(labels, at=0)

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
    def _nested(self) -> Iterator[None]:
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
