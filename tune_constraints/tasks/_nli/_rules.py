"""The consistency rules, and the slots that they read.

An example is two or three sentences, numbered from 0. A slot is an ordered pair of them, and a
position of the output. Pairs fill the first slots of the layout and triples all of them, so each
rule is written once.
"""

from typing import NamedTuple

from tune_constraints.constraints import Iff, Is, Rule
from tune_constraints.data import NLI_LABELS

E, N, C = map(NLI_LABELS.index, ("entailment", "neutral", "contradiction"))

Slot = tuple[int, int]
Slots = tuple[Slot, ...]
AB, BA, AA, BB, BC, AC = (0, 1), (1, 0), (0, 0), (1, 1), (1, 2), (0, 2)


SLOT_NAMES = {AB: "a>b", BA: "b>a", AA: "a>a", BB: "b>b", BC: "b>c", AC: "a>c"}
"""How `errors` writes a slot: its premise, then its hypothesis, among the sentences a, b and c."""


class Kind(NamedTuple):
    """The slots that the model computes for one kind of example, and the groups that apply."""

    slots: Slots
    groups: tuple[str, ...]


def kinds(rules: str) -> dict[str, Kind]:
    """`pairs`; `triples`, whose slots are the whole layout; and `chains`, for evaluation."""
    if rules == "li":
        pairs = Kind((AB, BA), ("symmetry",))
    else:
        pairs = Kind((AB, BA, AA, BB), ("reflexivity", "symmetry"))
    return {
        "pairs": pairs,
        "triples": Kind((*pairs.slots, BC, AC), (*pairs.groups, "transitivity")),
        "chains": Kind((AB, BC, AC), ("transitivity",)),
    }


def make_rules(rules: str, transitivity: bool) -> list[Rule]:
    """Minervini and Riedel's R1 to R5, as Song and Lee 2024 use them, or Li et al. 2019's."""
    at = kinds(rules)["triples"].slots.index
    ab, ba, bc, ac = at(AB), at(BA), at(BC), at(AC)
    if rules == "li":
        pairs = [Rule("mirror", Iff(Is(C, ab), Is(C, ba)), group="symmetry")]
        chains = {
            "follows": (Is(E, ab) & Is([E, C], bc)) >> Is([E, C], ac),
            "excludes": (Is(N, ab) & Is([E, C], bc)) >> ~Is([C, E], ac),
        }
    else:
        pairs = [
            Rule("R1", Is(E, [at(AA), at(BB)]), group="reflexivity"),
            Rule("R2", Is(C, [ab, ba]) >> Is(C, [ba, ab]), group="symmetry"),
            Rule("R3 and R4", Is([E, N], ab) >> ~Is(C, ba), group="symmetry"),
        ]
        chains = {"R5": (Is(E, ab) & Is(E, bc)) >> Is(E, ac)}
    if not transitivity:
        return pairs
    return pairs + [Rule(name, formula, group="transitivity") for name, formula in chains.items()]
