"""A bundle: the files that a cohort's trials write at one moment, as one file.

It is a safetensors file whose entries are those files' bytes, under their names. The ledger says
which bundle holds a name, and a reader fetches only that entry.
"""

import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, Protocol

_HEADER_LENGTH_BYTES = 8
_LONGEST_HEADER = 2**26


class InParts(Protocol):
    """A file of `size` bytes. A write that is tried again iterates over its parts again."""

    size: int

    def __iter__(self) -> Iterator[memoryview]: ...


class Bundle:
    """Its content comes in parts, as `write_atomically` takes it. No two have one `name`."""

    def __init__(self, files: Mapping[str, InParts | bytes]) -> None:
        self._files = files
        first = next(iter(files)).removesuffix(".safetensors")
        self.name = f"{first}.and-{uuid.uuid4().hex[:12]}.safetensors"

    def __iter__(self) -> Iterator[memoryview]:
        entries, end = {}, 0
        for name, file in self._files.items():
            start, end = end, end + (len(file) if isinstance(file, bytes) else file.size)
            entries[name] = {"dtype": "U8", "shape": [end - start], "data_offsets": [start, end]}
        yield memoryview(safetensors_header(entries))
        for file in self._files.values():
            parts: Iterable[memoryview] = [memoryview(file)] if isinstance(file, bytes) else file
            yield from parts


def safetensors_header(entries: Mapping[str, object]) -> bytes:
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(_HEADER_LENGTH_BYTES, "little") + header


def read_entry(bundle: BinaryIO, name: str) -> bytes:
    """An entry's bytes. A damaged bundle gives none, which no checksum in a ledger matches."""
    length = int.from_bytes(bundle.read(_HEADER_LENGTH_BYTES), "little")
    try:
        start, end = json.loads(bundle.read(min(length, _LONGEST_HEADER)))[name]["data_offsets"]
        bundle.seek(_HEADER_LENGTH_BYTES + length + start)
    except (ValueError, KeyError, TypeError):
        return b""
    return bundle.read(end - start)
