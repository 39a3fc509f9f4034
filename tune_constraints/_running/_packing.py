"""Tensors and a little JSON in one safetensors file. Nothing is ever pickled."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from tune_constraints._store import RunningChecksum, safetensors_header

_NOTES = "__notes__"
_HEADER_LENGTH_BYTES = 8


class Packed:
    """A safetensors file that is made a tensor at a time, each time that it is iterated over.

    The library's writers need all the tensors on the CPU at once, and the one that could serve
    remote storage then copies them twice. Here a tensor on the CPU is not copied at all.

    Attributes:
        size: The file's length in bytes.
    """

    def __init__(self, tensors: Mapping[str, Tensor], notes: object = None) -> None:
        named = dict(tensors)
        if notes is not None:
            text = bytearray(json.dumps(notes).encode())
            named[_NOTES] = torch.frombuffer(text, dtype=torch.uint8)
        # With the widest types first, each tensor starts at a multiple of its width.
        order = sorted(named, key=lambda name: (-named[name].element_size(), name))
        self._tensors = [named[name] for name in order]
        entries, end = {}, 0
        for name, tensor in zip(order, self._tensors, strict=True):
            start, end = end, end + tensor.nbytes
            entries[name] = {
                "dtype": _type_name(tensor.dtype),
                "shape": list(tensor.shape),
                "data_offsets": [start, end],
            }
        self._header = safetensors_header(entries)
        self.size = len(self._header) + end
        self._checksum: str | None = None

    def __iter__(self) -> Iterator[memoryview]:
        running = RunningChecksum()
        for part in self._parts():
            running.add(part)
            yield part
        self._checksum = running.value

    @property
    def checksum(self) -> str:
        """That of the file as it was last given."""
        if self._checksum is None:
            for _ in self:
                pass
        assert self._checksum is not None
        return self._checksum

    def _parts(self) -> Iterator[memoryview]:
        yield memoryview(self._header)
        for tensor in self._tensors:
            if tensor.numel():
                flat = tensor.detach().cpu().contiguous().as_strided((tensor.numel(),), (1,))
                yield flat.view(torch.uint8).numpy().data


def pack(tensors: Mapping[str, Tensor], notes: object = None) -> bytes:
    """The whole file at once."""
    return b"".join(Packed(tensors, notes))


def unpack(content: bytes) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the notes. Raises `safetensors.SafetensorError` for a damaged file."""
    tensors = load(content)
    text = tensors.pop(_NOTES, None)
    return tensors, None if text is None else json.loads(text.numpy().tobytes())


@cache
def _type_name(dtype: torch.dtype) -> str:
    """The format's name for a type, as the library writes it."""
    empty = save({"empty": torch.empty(0, dtype=dtype)})
    return json.loads(empty[_HEADER_LENGTH_BYTES:])["empty"]["dtype"]
