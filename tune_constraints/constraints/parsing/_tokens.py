"""The words of a rule written as text, and errors that point at one of them."""

import re
import unicodedata
from typing import Literal, NamedTuple

from tune_constraints.core import InputError

MAX_LENGTH = 20_000

_KEYWORDS = ("not", "and", "or")
_SHOWN = 40  # The characters that an error shows on each side of its place.
_TOKEN = re.compile(
    r"""(?P<symbol> <-> | -> | [(),] )
    | (?P<quoted> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | (?P<word> (?!["']) (?: (?!<->|->) [^\s(),] )+ )
    | \S""",
    re.VERBOSE | re.DOTALL,
)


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
        self._left = [*map(self._token, _TOKEN.finditer(text)), end][::-1]

    @property
    def next(self) -> Token:
        return self._left[-1]

    def take(self) -> Token:
        return self.next if self.next.kind == "end" else self._left.pop()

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
        end = min(token.end, token.start + _SHOWN)
        first, last = max(0, token.start - _SHOWN), end + _SHOWN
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
