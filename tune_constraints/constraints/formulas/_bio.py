"""The rule that BIO tags obey."""

from collections.abc import Sequence

from tune_constraints.constraints._constraint import Rule
from tune_constraints.constraints.formulas._formula import EACH, Is
from tune_constraints.constraints.solvers._chain import Chain
from tune_constraints.core import InputError


def bio_rule(tags: Sequence[str], *, name: str = "bio", group: str | None = None) -> Rule:
    """The rule that `I-X` follows `B-X` or `I-X`, for logits [B, words, tags].

    It has one grounding for each word and each X. A tag `I-X` with no `B-X` can never be used.
    """
    index = {tag: at for at, tag in enumerate(tags)}
    kinds = [tag[2:] for tag in index if tag.startswith("I-")]
    if not any(f"B-{kind}" in index for kind in kinds):
        found = ", ".join(list(index)[:20]) + (", ..." if len(index) > 20 else "")
        raise InputError(f"bio needs tags such as B-PER and I-PER, found {found}")
    insides = [index[f"I-{kind}"] for kind in kinds]
    begins = [index.get(f"B-{kind}", index[f"I-{kind}"]) for kind in kinds]
    continues = Is(begins, at=EACH - 1) | Is(insides, at=EACH - 1)
    rule = Rule(name, Is(insides, at=EACH) >> continues, group=group)
    rule.solver = Chain([rule])
    return rule
