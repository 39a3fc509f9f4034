"""Matching a whole text against a regular expression."""

from bisect import bisect_left

import regex

from tune_constraints.core import InputError

MAX_SIZE = 200_000
"""Compiling writes each repeat out, and takes up to 1 kB for each character of the result."""

MAX_BRACKETS = 50

_SET = r"\[ \^?+ \]?+ (?: \[:\^?\w+:\] | \\. | [^\]\\] )*+ \]"
_ESCAPE = r"\\ (?: [NpP] \{ [^}]* \} | . )"
_PART = regex.compile(
    rf"""
      (?P<comment> \(\?\# [^)]* \) )
    | (?P<repeat> (?: [*+?] | \{{ (?P<least>[0-9]*) (?P<range>,[0-9]*)? \}} ) [?+]? )
    | (?P<open> \( (?:\?:?)? )
    | (?P<close> \) )
    | {_SET} | {_ESCAPE} | .
    """,
    regex.VERBOSE | regex.DOTALL,
)
_IS_VERBOSE = regex.compile(r"\(\?[a-zA-Z01]*x")
_LAYOUT = regex.compile(
    rf"( {_SET} | {_ESCAPE} | \(\?\# [^)]* \) ) | \s+ | \# [^\n]*", regex.VERBOSE | regex.DOTALL
)


def checked_size(pattern: str, before: int = 0) -> int:
    """The size of an expression with its repeats written out, plus that of those `before` it.

    One that would exhaust the memory or the stack is refused without being compiled.
    """
    shown = f"the expression {pattern!r:.60}"
    if len(pattern) > MAX_SIZE:
        raise InputError(f"{shown} has {len(pattern):,} characters, and the most is {MAX_SIZE:,}")
    if _IS_VERBOSE.search(pattern):
        pattern = _LAYOUT.sub(r"\1", pattern)
    size, last = 0, 0  # Of all so far, and of what a repeat would apply to.
    starts: list[int] = []  # The size at each bracket that is open.
    for part in _PART.finditer(pattern):
        if part["repeat"]:
            size += last * (_copies(part) - 1)
        elif part["open"]:
            starts.append(size)
            size += 1
        elif part["close"] and starts:
            last = size - starts.pop()
        elif not part["comment"]:
            last = len(part[0]) if part[0].startswith("[") else 1
            size += last
        if len(starts) > MAX_BRACKETS:
            raise InputError(f"{shown} has brackets nested more than {MAX_BRACKETS} deep")
        if size > MAX_SIZE:
            raise InputError(
                f"{shown} has more than {MAX_SIZE:,} characters with its repeats written out. "
                "For a text's length, use a `length` rule"
            )
    if before + size > MAX_SIZE:
        raise InputError(
            f"the expressions up to {pattern!r:.60} together have more than {MAX_SIZE:,} "
            "characters with their repeats written out"
        )
    return before + size


def _copies(repeat: regex.Match[str]) -> int:
    """One for each time that it must match, and one for all the times that it may."""
    if repeat["least"] is None:
        return 2 if repeat[0].startswith("+") else 1
    least = int(repeat["least"].lstrip("0")[:12] or 0)
    return max(1, least + bool(repeat["range"]))


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, ValueError) as error:
        raise InputError(f"{pattern!r:.200} is not a regular expression: {error}") from None


def pattern_degree(pattern: regex.Pattern[str], text: str, seconds: float) -> float:
    """0 for a match. Otherwise by the longest start of the text that could still become one."""
    if pattern.fullmatch(text, timeout=seconds):
        return 0.0

    def is_hopeless(length: int) -> bool:
        return pattern.fullmatch(text[:length], partial=True, timeout=seconds) is None

    return malformed_degree(bisect_left(range(1, len(text) + 1), True, key=is_hopeless), text)


def malformed_degree(good: int, text: str) -> float:
    """For a text that goes wrong after `good` characters: from 1 down to 1/2 if it only ends early.

    The floor keeps a text that runs on without ending well apart from one that obeys.
    """
    return 1 - good / (2 * len(text)) if text else 1.0
