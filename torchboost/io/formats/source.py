"""The interface of the format readers, and their access to files: decompression, decoding and DuckDB.

A reader is a context manager that takes a path, the `ReadOptions` and a `ReadContext`, and yields a `TableSource`.
"""

import glob
import io
import json
import lzma
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import duckdb
import pyarrow as pa

from torchboost.io.options import ReadOptions
from torchboost.io.schema import FileSchema, create_default_names

CHUNK_CELLS = 2**21
MIN_CHUNK_ROWS = 4096
ROW_NAME_HEADER = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1")  # as pandas and readr write it
ARROW_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
COMPRESSED_SUFFIXES = *ARROW_CODECS, ".xz", ".zip"
DUCKDB_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


class ReadContext(NamedTuple):
    """What the caller knows about a file before it is opened. Readers use it to find the header."""

    target: Any = None  # the value of `data.target`
    file_schema: FileSchema | None = None  # of the training file; None while that file itself is read
    keeps_empty_rows: bool = False  # true for a file to predict, whose output has one row for each input row


@dataclass
class TableSource:
    """An open file: its column names, and access to its data rows as Arrow tables."""

    header_cells: list[str]  # "" for a column without a name
    read_tables: Callable[[bool], Iterable[pa.Table]]  # its argument `in_chunks` limits the size of each table
    has_header: bool = True
    is_free_form: bool = False  # whether the format allows titles, empty rows and totals, as CSV and sheets do
    separator: str | None = None
    target: str | None = None  # the name of the target column, if the format defines one
    first_index: int | None = None  # of the features in a LIBSVM file
    notices: list[str] = field(default_factory=list)
    names: list[str] = field(init=False)  # `header_cells`, with default names for the unnamed columns
    row_name_columns: set[str] = field(init=False)  # the columns that hold a data frame's index

    def __post_init__(self) -> None:
        default_names = create_default_names(len(self.header_cells))
        self.names = [cell or default for cell, default in zip(self.header_cells, default_names, strict=True)]
        self.row_name_columns = {name for name in self.names if ROW_NAME_HEADER.fullmatch(name)}
        if self.has_header:  # pandas writes a leading unnamed column for each level of its index
            first_named = next((index for index, cell in enumerate(self.header_cells) if cell), 0)
            self.row_name_columns.update(self.names[:first_named])

    def read_all(self) -> pa.Table:
        tables = [table.rename_columns(self.names) for table in self.read_tables(False)]
        return pa.concat_tables(tables) if tables else pa.table({})

    def read_chunks(self) -> Iterator[pa.Table]:
        """Yield the rows in tables of which all but the last have at least `get_chunk_row_count` rows."""
        tables = []
        row_count = 0
        for table in self.read_tables(True):
            tables.append(table)
            row_count += len(table)
            if row_count >= get_chunk_row_count(len(self.names)):
                yield pa.concat_tables(tables).rename_columns(self.names)
                tables = []
                row_count = 0
        if row_count:
            yield pa.concat_tables(tables).rename_columns(self.names)


def get_chunk_row_count(column_count: int) -> int:
    """Return a chunk size that amortizes the per-column call overhead. For that, wide tables exceed CHUNK_CELLS."""
    row_count = CHUNK_CELLS // max(column_count, 8)
    return max(row_count, 4 * min(row_count, MIN_CHUNK_ROWS), MIN_CHUNK_ROWS)


def resolve_input_path(path: str) -> Path:
    """Return `path` as an absolute path. Raises ValueError unless it is a non-empty file."""
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise ValueError(f"There is no file {file}; check the path.")
    if not file.stat().st_size:
        raise ValueError(f"{path} is empty; save it again.")
    return file


def is_compressed(file: Path) -> bool:
    return file.suffix.lower() in COMPRESSED_SUFFIXES


def get_extension(file: Path) -> str:
    """Return the lowercase extension before any compression suffix: "csv" for table.CSV.gz."""
    return Path(file.stem if is_compressed(file) else file).suffix.lower().removeprefix(".")


def open_bytes(file: Path) -> Any:
    """Open a binary stream of the decompressed content of `file`."""
    suffix = file.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(file) as archive:
            members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(members) != 1:
                raise ValueError(f"the archive holds {len(members):,} files; extract the one to read.")
            return archive.open(members[0])
    if suffix == ".xz":
        return lzma.open(file)
    return pa.input_stream(pa.OSFile(bytes(file)), ARROW_CODECS.get(suffix))


def open_text(file: Path, options: ReadOptions) -> TextIO:
    return io.TextIOWrapper(open_bytes(file), options.codec)


def detect_encoding(file: Path) -> str | None:
    """Return the UTF-16 or UTF-32 codec that the first bytes of `file` indicate, or None for UTF-8."""
    with open_bytes(file) as stream:
        encoding = json.detect_encoding(stream.read(4))
    return None if encoding.startswith("utf-8") else encoding


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    """Open an in-memory database that loads no extensions and writes no files.

    Pass users' paths, names and cells to it as query parameters or as tables, never as SQL text.
    """
    connection = duckdb.connect(config=DUCKDB_CONFIG)
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def escape_duckdb_path(path: Path) -> str:
    """Return `path` in a form that DuckDB interprets neither as a URL nor as a glob pattern."""
    return glob.escape(str(path.absolute()))
