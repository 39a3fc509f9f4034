"""Opening files, reading tables, writing atomically, and the cache and scratch folders."""

from tune_constraints._files._atomic import (
    atomic_path,
    is_being_written,
    remove_partials,
    write_atomically,
)
from tune_constraints._files._cache import (
    CacheEntry,
    cache_entries,
    cache_table,
    features_folder,
    note_columns,
    recording_columns,
    use_cache_entry,
)
from tune_constraints._files._cache_folder import PRIVATE_FILE, cache_folder, make_private_folder
from tune_constraints._files._nesting import MAX_NESTING, is_nested_over
from tune_constraints._files._protected import (
    WINNER_HEADER,
    refuse_as_sweep_folder,
    refuse_overwrite,
)
from tune_constraints._files._scratch import (
    SHORT_TEMPORARY_FOLDER,
    lasting_scratch_folder,
    remove_scratch,
    scratch_folder,
    temporary_folder,
)
from tune_constraints._files._text import numbered_lines, open_text
from tune_constraints._files.tables._delimited import DELIMITERS, split_line
from tune_constraints._files.tables._grid import MAX_TITLE_LINES
from tune_constraints._files.tables._read import Format, detect_format, read_table
from tune_constraints._files.tables._table import (
    MissingColumnError,
    Quotes,
    Table,
    find_column,
    numbered,
    plain,
    require_columns,
)

__all__ = [
    "DELIMITERS",
    "MAX_NESTING",
    "MAX_TITLE_LINES",
    "PRIVATE_FILE",
    "SHORT_TEMPORARY_FOLDER",
    "WINNER_HEADER",
    "CacheEntry",
    "Format",
    "MissingColumnError",
    "Quotes",
    "Table",
    "atomic_path",
    "cache_entries",
    "cache_folder",
    "cache_table",
    "detect_format",
    "features_folder",
    "find_column",
    "is_being_written",
    "is_nested_over",
    "lasting_scratch_folder",
    "make_private_folder",
    "note_columns",
    "numbered",
    "numbered_lines",
    "open_text",
    "plain",
    "read_table",
    "recording_columns",
    "refuse_as_sweep_folder",
    "refuse_overwrite",
    "remove_partials",
    "remove_scratch",
    "require_columns",
    "scratch_folder",
    "split_line",
    "temporary_folder",
    "use_cache_entry",
    "write_atomically",
]
