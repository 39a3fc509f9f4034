"""Opening files, reading tables, writing atomically, and the cache folder."""

from tune_constraints._files._atomic import atomic_path, write_atomically
from tune_constraints._files._cache_folder import cache_folder
from tune_constraints._files._text import numbered_lines, open_text
from tune_constraints._files.tables._read import Format, detect_format, read_table
from tune_constraints._files.tables._table import (
    MissingColumnError,
    Quotes,
    Table,
    find_column,
    plain,
    require_columns,
)

__all__ = [
    "Format",
    "MissingColumnError",
    "Quotes",
    "Table",
    "atomic_path",
    "cache_folder",
    "detect_format",
    "find_column",
    "numbered_lines",
    "open_text",
    "plain",
    "read_table",
    "require_columns",
    "write_atomically",
]
