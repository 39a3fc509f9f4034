"""The message for a name that is not known."""

from collections.abc import Iterable
from difflib import get_close_matches


def unknown(what: str, found: object, known: Iterable[str], *, brief: bool = False) -> str:
    """Word a message for a name that is not among `known`, suggesting the nearest.

    A `brief` message lists the accepted names only if it has none to suggest.
    """
    names = list(known)
    folded = {name.casefold(): name for name in names}
    near = get_close_matches(str(found)[:100].casefold(), folded, n=1)
    message = f"unknown {what} {found!r:.100}."
    if near:
        message += f" Did you mean {folded[near[0]]!r}?"
        if brief:
            return message
    shown = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return f"{message} Accepted: {shown or 'none'}"
