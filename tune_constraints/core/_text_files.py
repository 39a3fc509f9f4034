"""Opening a text file whatever its compression and Unicode encoding, within size limits."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from tune_constraints.core._errors import InputError

MAX_BYTES = 4 * 2**30
MAX_LINE = 16 * 2**20
# Text shrinks about 5 to 30 times when compressed; only a bomb keeps up more for this long.
MAX_RATIO = 200
RATIO_FREE_BYTES = 32 * 2**20

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_SAMPLE_BYTES = 256  # The start of a file, from which its encoding is told.
_NOT_TEXT_ADVICE = (
    "An Excel workbook must be a whole .xlsx file with no password; unpack any archive but gzip"
)
_GZIP = b"\x1f\x8b"


@contextmanager
def open_text(path: str | Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a file as text with "\\n" line ends and no byte-order mark.

    It may be gzipped. A byte-order mark decides the encoding, then `encoding`.
    Every failure, also one while reading, becomes an `InputError` that names the file.
    """
    path = Path(path)
    try:
        check_size(path, path.stat().st_size)
        with _open_bytes(path) as content:
            codec = _codec(path, content.read(_SAMPLE_BYTES), encoding)
            if content.is_compressed:
                content.read(RATIO_FREE_BYTES + 1)  # Meets a bomb before any slow parsing.
        with _open_bytes(path) as content:
            try:
                yield io.TextIOWrapper(content, codec)  # type: ignore[type-var]
            except UnicodeError as error:
                raise InputError(
                    f"{path}, line {content.line_of(error)}: is not "
                    f"{codec.removesuffix('-sig').replace('_', '-').upper()} text. Save the file "
                    "as UTF-8, or set `encoding` (Excel on Windows writes `encoding: cp1252` in "
                    "western Europe and America)"
                ) from None
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path}: the compressed file is cut short or damaged ({error})") from None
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


def check_expansion(path: Path, size: int, stored_size: int) -> None:
    """Refuse a file whose content is too large, in itself or for the bytes that hold it."""
    check_size(path, size)
    if size > max(RATIO_FREE_BYTES, MAX_RATIO * stored_size):
        raise InputError(
            f"{path}: expands to more than {MAX_RATIO} times its size, the limit for a "
            "compressed file; unpack it yourself if you trust it"
        )


class _Content(io.RawIOBase):
    """A file's decompressed bytes, which end in an error past the size limits."""

    def __init__(self, path: Path, stored: BinaryIO, expanded: BinaryIO) -> None:
        self._path, self._stored, self._expanded = path, stored, expanded
        self._size = self._line_ends = 0
        self.is_compressed = expanded is not stored

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._expanded.read(len(buffer))
        buffer[: len(chunk)] = chunk
        self._size += len(chunk)
        self._line_ends += chunk.count(b"\n")
        check_expansion(self._path, self._size, self._stored.tell())
        return len(chunk)

    def line_of(self, error: UnicodeError) -> int:
        """The line on which decoding the bytes last read failed."""
        if not isinstance(error, UnicodeDecodeError):  # UTF-16 without the mark that it needs.
            return 1
        return 1 + self._line_ends - error.object.count(b"\n", error.start)


@contextmanager
def _open_bytes(path: Path) -> Iterator[_Content]:
    from fsspec.compression import compr

    with path.open("rb") as stored:
        # By content, not by name: a browser unpacks a download and leaves it named .gz.
        compression = "gzip" if stored.peek(2).startswith(_GZIP) else None
        with compr[compression](stored, mode="rb") as expanded:
            yield _Content(path, stored, expanded)


def _codec(path: Path, start: bytes, encoding: str | None) -> str:
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import identify_sig_or_bom

    marked, _ = identify_sig_or_bom(start)
    codec = marked if marked in _UNICODE else encoding
    # Any bytes pass for UTF-16, and cp1252 would be read as Chinese. Real UTF-16 has zero bytes.
    if codec is None and start.count(0) > 1:
        found = from_bytes(start, cp_isolation=_UNICODE).best()
        codec = found.encoding if found else None
    if codec is None or codec == "utf_8":
        codec = "utf-8-sig"
    try:
        "".encode(codec)  # Decoding an empty file would not look the name up.
        text = start.decode(codec, errors="ignore")
    except LookupError:
        raise InputError(
            f"{path}: unknown encoding {encoding!r}; use one such as utf-8, cp1252 or utf-16"
        ) from None
    first_line = text.lstrip().partition("\n")[0]
    if first_line.count("\0") > 1:
        raise InputError(f"{path}: is not text. {_NOT_TEXT_ADVICE}; for text, set `encoding`")
    return codec
