"""The corrections to how data is read and given to a model, each of which can be skipped.

A model must get its inputs as it got them in training. The names are those in the table of
corrections.
"""

import logging
from dataclasses import dataclass, field

from tune_constraints.core._errors import InputError

logger = logging.getLogger(__name__)

WORD_SPACES = "word-spaces"
PADDING_TOKEN = "padding-token"
NEW_HEAD = "new-head"
WHOLE_FILES = "whole-files"
CONLLU_BLANKS = "conllu-blanks"
AMBIGUOUS_DATA = "ambiguous-data"
OF_INPUTS = frozenset(
    (WORD_SPACES, PADDING_TOKEN, NEW_HEAD, WHOLE_FILES, CONLLU_BLANKS, AMBIGUOUS_DATA)
)

SKIPPED = "skipped_corrections"
"""The key under which a backbone's info may list those that its model was trained without."""


@dataclass(frozen=True)
class Corrections:
    """A `LoadContext` and each `Source` carry one. By default it applies them all.

    Attributes:
        skipped: Those not to apply.
        applied: Those that have made a difference so far.
    """

    skipped: frozenset[str] = frozenset()
    applied: set[str] = field(default_factory=set, compare=False)

    def use(self, name: str) -> bool:
        """Whether to apply one. Ask only where it makes a difference, as that is recorded."""
        if name in self.skipped:
            return False
        self.applied.add(name)
        return True

    def refuse_ambiguous(self, message: str) -> None:
        """Refuse data that has two readings or, if that correction is skipped, warn of it."""
        if self.use(AMBIGUOUS_DATA):
            raise InputError(message)
        logger.warning("%s", message)
