"""How deep lists and mappings may lie within one another, in anything that users give."""

from typing import Any

MAX_NESTING = 100
"""Python's stack has room for 1,000 calls, and copying or parsing a value takes several a level."""


def is_nested_over(value: Any, levels: int = MAX_NESTING) -> bool:
    """Whether lists and dicts lie more than so many deep. `[[1]]` has two levels."""
    values = [value]
    for _ in range(levels + 1):
        # By identity, as a value may hold another many times over, or itself.
        holders = {id(v): v for v in values if isinstance(v, dict | list | tuple)}.values()
        if not holders:
            return False
        values = [
            v for each in holders for v in (each.values() if isinstance(each, dict) else each)
        ]
    return True
