"""Everything that judges or constrains text, with no model in it. See docs/generation.md."""

from tune_constraints.tasks._generation.text._calls import require_libraries
from tune_constraints.tasks._generation.text._decoding import Decoding
from tune_constraints.tasks._generation.text._grammar import Grammar, grammar_of, uncovered
from tune_constraints.tasks._generation.text._metrics import (
    METRICS,
    collapse_reason,
    item_tallies,
    text_metrics,
    user_metric,
)
from tune_constraints.tasks._generation.text._options import RuleOptions
from tune_constraints.tasks._generation.text._rules import Row, TextRule, read_rules

__all__ = [
    "METRICS",
    "Decoding",
    "Grammar",
    "Row",
    "RuleOptions",
    "TextRule",
    "collapse_reason",
    "grammar_of",
    "item_tallies",
    "read_rules",
    "require_libraries",
    "text_metrics",
    "uncovered",
    "user_metric",
]
