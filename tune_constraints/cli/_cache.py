"""The `cache` command."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from tune_constraints.cli._formats import Formats, emit
from tune_constraints.cli._streams import say

if TYPE_CHECKING:
    import pandas as pd

    from tune_constraints.core._cache import CacheEntry

_ID_LENGTH = 8


def cache(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Only these ids, kinds or models, as listed."),
    ] = None,
    unused_for: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Only what no run has used for so long, such as 30d."),
    ] = None,
    beyond: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Only what does not fit in this size, such as 20GB, with the latest used first.",
        ),
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete what would be listed.")] = False,
    format: Formats = None,
) -> None:
    """List the cached features and tables, or delete some with --prune."""
    from tune_constraints.cli._formats import choose_format
    from tune_constraints.core import InputError
    from tune_constraints.core._cache import cache_entries, cache_folder

    choose_format(format, None)  # It may refuse, which must come before anything is deleted.
    entries = cache_entries()
    chosen = _select_by_name(entries, names) if names else entries
    if unused_for is not None:
        oldest_kept = time.time() - _parse_duration(unused_for)
        chosen = [entry for entry in chosen if entry.last_used <= oldest_kept]
    if beyond is not None:
        chosen = _over_size_budget(chosen, _parse_size(beyond))
    if prune:
        for entry in chosen:
            try:
                entry.delete()
            except OSError as error:
                raise InputError(f"cannot delete {error.filename}: {error.strerror}") from None
    emit(_table(chosen), format, None)
    verb = "Deleted" if prune else "Listed"
    say(f"{verb} {_total(chosen)} of the {_total(entries)} in {cache_folder()}")


def _select_by_name(entries: list["CacheEntry"], names: list[str]) -> list["CacheEntry"]:
    from tune_constraints.core import InputError
    from tune_constraints.core._errors import unknown

    known = {name for entry in entries for name in _names(entry)} | {"features", "tables"}
    for name in names:
        if name not in known:
            raise InputError(f"in the cache, {unknown('id, kind or model', name, sorted(known))}")
    return [entry for entry in entries if _names(entry).intersection(names)]


def _names(entry: "CacheEntry") -> set[str]:
    return {_id(entry), entry.kind, entry.model} - {""}


def _over_size_budget(entries: list["CacheEntry"], bytes_left: int) -> list["CacheEntry"]:
    for index, entry in enumerate(entries):
        bytes_left -= entry.size
        if bytes_left < 0:
            return entries[index:]
    return []


def _parse_duration(text: str) -> float:
    from pydantic import TypeAdapter

    from tune_constraints.core import InputError
    from tune_constraints.core._spec import Duration

    try:
        return TypeAdapter(Duration).validate_python(text)
    except ValueError:
        raise InputError(
            f"--unused-for: expected a duration such as 12h or 30d, found {text!r}"
        ) from None


def _parse_size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter

    from tune_constraints.core import InputError

    problem = InputError(f"--beyond: expected a size such as 500MB or 20GB, found {text!r}")
    if not text.strip().upper().endswith("B"):  # A bare 20 would delete nearly everything.
        raise problem
    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValueError:
        raise problem from None


def _table(entries: list["CacheEntry"]) -> "pd.DataFrame":
    import pandas as pd

    rows = [
        (_id(entry), entry.kind, entry.model, entry.options, entry.size, _date(entry.last_used))
        for entry in entries
    ]
    return pd.DataFrame(rows, columns=["id", "kind", "model", "options", "bytes", "last_used"])


def _id(entry: "CacheEntry") -> str:
    return entry.folder.name[:_ID_LENGTH]


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def _total(entries: list["CacheEntry"]) -> str:
    from rich.filesize import decimal

    return decimal(sum(entry.size for entry in entries))
