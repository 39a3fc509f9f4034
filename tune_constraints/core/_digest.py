"""The hash that identifies data, models and options."""

import hashlib
import json
from typing import Any


def content_digest(*content: Any) -> str:
    """SHA-256 of plain values (text, numbers, lists, dicts), as hexadecimal."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
