"""Opening a text file whatever its compression and encoding, within size limits."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from tune_constraints.core import InputError

MAX_BYTES = 4 * 2**30
MAX_LINE = 16 * 2**20
# Text shrinks about 5 to 30 times under gzip; only a bomb keeps up more for this long.
MAX_RATIO = 200
RATIO_FREE_BYTES = 32 * 2**20

_GZIP = b"\x1f\x8b"
_BOMS = {  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save the sheet as CSV",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"BZh91AY": "compressed with bzip2; unpack it, or use gzip",
    b"PAR1\x15": "a Parquet file, not text",
    _GZIP: "compressed twice; unpack it",
}


@contextmanager
def open_text(path: str | Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a plain or gzip file as text with "\\n" line ends and no byte-order mark.

    A byte-order mark decides the encoding, then `encoding`, then UTF-8. Every failure, also
    one while reading, becomes an `InputError` that names the file.
    """
    path = Path(path)
    try:
        check_size(path, path.stat().st_size)
        with _open_bytes(path) as stream:
            start = stream.read(64)
            if isinstance(stream.raw, _Expanded):
                stream.read(RATIO_FREE_BYTES + 2**20)  # Meets a bomb before any slow parsing.
        codec = _codec(path, start, encoding)
        try:
            with io.TextIOWrapper(_open_bytes(path), codec) as text:
                yield text
        except UnicodeError:
            raise _undecodable(path, codec) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip file is cut short or damaged ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error})") from None


def numbered_lines(text: TextIO, path: str | Path) -> Iterator[tuple[int, str]]:
    """Yield each line with its number from 1, refusing one past the limit on length."""
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise InputError(
                f"{path}, line {number}: has more than {MAX_LINE:,} characters, the most allowed"
            )
        yield number, line.removeprefix("\ufeff")  # Joined files keep their marks.


def check_size(path: Path, size: int) -> None:
    """Refuse a file whose content takes more bytes than the limit."""
    if size > MAX_BYTES:
        raise InputError(
            f"{path}: holds more than {MAX_BYTES / 2**30:g} GiB, the limit for one file; "
            "split it, or leave out the columns that are not needed"
        )


class _Expanded(io.RawIOBase):
    """A gzip file's content, which ends in an error past the size limits."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._packed = path.open("rb")
        self._content = gzip.GzipFile(fileobj=self._packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(memoryview(buffer)[: 2**20])
        size = self._content.tell()
        check_size(self._path, size)
        if size > max(RATIO_FREE_BYTES, MAX_RATIO * self._packed.tell()):
            raise InputError(
                f"{self._path}: expands to more than {MAX_RATIO} times its size, the limit for "
                "gzip; unpack it yourself if you trust it"
            )
        return count

    def close(self) -> None:
        self._content.close()
        self._packed.close()
        super().close()


def _open_bytes(path: Path) -> io.BufferedReader:
    with path.open("rb") as stream:
        packed = stream.read(2) == _GZIP
    return io.BufferedReader(_Expanded(path), 2**16) if packed else path.open("rb")


def _codec(path: Path, start: bytes, encoding: str | None) -> str:
    for magic, kind in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"{path}: is {kind}")
    for mark, codec in _BOMS.items():
        if start.startswith(mark):
            return codec
    if encoding is not None:
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(
                f"{path}: unknown encoding {encoding!r}; use one such as utf-8, cp1252 or utf-16"
            ) from None
        return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if min(even, odd) == 0 and max(even, odd) > len(start) // 4:
        return "utf-16-be" if even else "utf-16-le"
    return "utf-8"


def _undecodable(path: Path, codec: str) -> InputError:
    place = str(path)
    try:
        with io.TextIOWrapper(_open_bytes(path), codec, errors="replace") as text:
            for number, line in numbered_lines(text, path):
                if "\ufffd" in line:
                    place = f"{path}, line {number}"
                    break
    except UnicodeError:  # A missing byte-order mark is an error that cannot be replaced.
        pass
    return InputError(
        f"{place}: is not {codec.removesuffix('-sig').upper()} text. Save the file as UTF-8, or "
        "set `encoding` (Excel on Windows writes `encoding: cp1252` in western Europe and America)"
    )
