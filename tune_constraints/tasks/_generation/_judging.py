"""Judging what a model wrote: rules as programs on token ids, enforcing them, and scores."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from tune_constraints.constraints import PADDING, Batch, Program
from tune_constraints.core import InputError, UserFunction
from tune_constraints.tasks._generation._options import Template
from tune_constraints.tasks._generation._reading import Example
from tune_constraints.tasks._generation.text._grammar import grammar_of, uncovered
from tune_constraints.tasks._generation.text._metrics import (
    collapse_reason,
    item_tallies,
    text_metrics,
    user_metric,
)
from tune_constraints.tasks._generation.text._rules import TextRule

logger = logging.getLogger(__name__)


_CACHE_SIZE = 2**14
_ROWS_CHECKED = 1024


def as_programs(rules: Sequence[TextRule], decode: Callable[[Sequence[int]], str]) -> list[Program]:
    """A loss asks whether a draw violates and then how far, so each verdict is remembered."""
    text_of = lru_cache(_CACHE_SIZE)(decode)

    @lru_cache(_CACHE_SIZE)
    def degree(rule: TextRule, example: str, ids: tuple[int, ...]) -> float:
        return rule.degree(Example.unpack(example).row, text_of(ids))

    return [Program(rule.name, partial(_degrees, degree, rule), group=rule.group) for rule in rules]


def _degrees(degree: Callable[..., float], rule: TextRule, batch: Batch, labels: Tensor) -> Tensor:
    if "example" not in (batch or ()):
        raise InputError(
            f"the rule {rule.name!r} reads the rows of the task `generation`, so it cannot judge "
            "batches of your own. Write it as a Program, and pass that to "
            "load_method(..., constraints=[...])"
        )
    degrees = [
        [
            degree(rule, example, tuple(token for token in ids if token != PADDING))
            for example, ids in zip(batch["example"], draw, strict=True)
        ]
        for draw in labels.tolist()
    ]
    return torch.tensor(degrees, device=labels.device)


def check_further_references(rules: Sequence[TextRule], examples: Sequence[Example]) -> None:
    """Warn of rules that training's later references break. Each row's first is its gold."""
    spread = examples[:: 1 + len(examples) // _ROWS_CHECKED]
    pairs = [(example.row, reference) for example in spread for reference in example.references[1:]]
    for rule in rules:
        if broken := sum(rule.degree(*pair) > 0 for pair in pairs):
            message = "Of the training references after each row's first, %d of %d violate %r"
            logger.warning(message, broken, len(pairs), rule.name)


class Enforcement:
    """The grammar of the rules that can have one with this tokenizer.

    Attributes:
        grammar: What `Generated` takes; None if no rule has one.
        problems: Why each other `regex` or `json` rule has none, by its name.
    """

    def __init__(self, rules: Sequence[TextRule], tokenizer: Any, info: Mapping[str, Any]) -> None:
        self.grammar: Callable[[int], Any] | None = None
        self.problems = uncovered(rules)
        self._names, self._covered = [rule.name for rule in rules], list[str]()
        if (grammar := grammar_of(rules)) is None:
            return
        size = (info["config"].get("text_config") or info["config"])["vocab_size"]
        start = partial(grammar.start, tokenizer, vocabulary_size=size, end_ids=info["end_ids"])
        try:
            start(1)
        except InputError as error:
            self.problems |= dict.fromkeys(grammar.rules, str(error))
        else:
            self.grammar, self._covered = start, list(grammar.rules)

    def describe(self, best_of: int) -> str:
        parts = []
        if self._covered:
            parts.append(
                f"decodes under a grammar for {', '.join(self._covered)}, which holds unless "
                "`max_new_tokens` cuts the text off"
            )
        if others := [name for name in self._names if name not in self._covered]:
            parts.append(
                f"takes the best of {best_of} draws where the greedy text breaks "
                f"{', '.join(others)}, which is no guarantee"
            )
        return f"Enforcing {'; and it '.join(parts)}."


@dataclass(frozen=True)
class Written:
    """The texts that a model generated, with the examples that prompted them."""

    texts: list[str]
    examples: list[Example]

    @classmethod
    def of(cls, labels: Tensor, arrays: Batch, decode: Callable[[Sequence[int]], str]) -> "Written":
        examples = [Example.unpack(packed) for packed in arrays["example"]]
        return cls([decode(ids) for ids in labels.tolist()], examples)

    @cached_property
    def metrics(self) -> dict[str, float]:
        return text_metrics(self.texts, self._references)

    def score(self, metric: str | UserFunction) -> float:
        if isinstance(metric, str):
            return self.metrics[metric]
        rows = [example.row for example in self.examples]
        return user_metric(metric, self.texts, self._references, rows)

    def tallies(self, metric: str) -> Tensor:
        return torch.from_numpy(item_tallies(metric, self.texts, self._references))

    def why_collapsed(self, template: Template) -> str | None:
        sources = [" ".join(template.texts_of(example.row).values()) for example in self.examples]
        return collapse_reason(self.texts, sources, self._references)

    @property
    def _references(self) -> list[list[str]]:
        return [example.references for example in self.examples]
