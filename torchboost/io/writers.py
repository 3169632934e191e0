"""Writes a table in chunks as CSV, TSV, Parquet, JSON Lines or xlsx. The file is replaced atomically.

Each format has a context manager that takes a binary file and an Arrow schema, and yields a function that writes one
chunk. No format stores a cell that a spreadsheet would evaluate as a formula.
"""

import io
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from torchboost.io.columns import ArrowArray, is_binary_type, is_compound_type
from torchboost.io.escaping import FORMULA_PATTERN, FORMULA_REPLACEMENT, escape_formula
from torchboost.io.formats.source import connect_duckdb
from torchboost.models.atomic_write import open_atomically

MAX_SHEET_ROWS = 2**20 - 1  # without the header
MAX_SHEET_CELL_LENGTH = 2**15 - 1
MAX_SHEET_DIGITS = 15

type WriteChunk = Callable[[pa.Table], object]


class TableWriter:
    """Writes chunks to `path`, in the format that its extension names.

    The constructor raises ValueError if writing would destroy data: if `path` exists and `overwrite` is false, or if it
    is one of the `protected` files, which are keyed by their description.
    """

    def __init__(self, path: str, overwrite: bool, protected: dict[str, Path]) -> None:
        expanded = Path(path).expanduser()
        self.path = expanded.resolve()
        self.overwrite = overwrite
        for description, protected_path in protected.items():
            if self.path.exists() and protected_path.exists() and self.path.samefile(protected_path):
                raise ValueError(f"output={path} is the {description}; choose another file.")
        extension = expanded.suffix.lower()
        if extension not in WRITERS or (self.path.exists() and not self.path.is_file()):
            raise ValueError(f"output is {path}; pass a file that ends in one of {', '.join(WRITERS)}.")
        self._open_writer = WRITERS[extension]
        self._check_overwrite()

    def write(self, chunks: Iterator[pa.Table]) -> None:
        """Write at least one chunk to a temporary file, and then rename that file to `path`."""
        first_chunk = next(chunks)
        try:
            with (
                open_atomically(self.path, self._check_overwrite) as file,
                self._open_writer(file, first_chunk.schema) as write_chunk,
            ):
                for chunk in chain([first_chunk], chunks):
                    write_chunk(chunk)
        except OSError as error:
            cause = error.strerror or error
            raise ValueError(
                f"Cannot write {self.path}: {cause}; free some space, or choose another output."
            ) from error

    def _check_overwrite(self) -> None:
        if self.path.exists() and not self.overwrite:
            raise ValueError(f"{self.path} exists; choose another output, or add overwrite=true.")


@contextmanager
def open_delimited_writer(separator: str, file: BinaryIO, schema: pa.Schema) -> Iterator[WriteChunk]:
    escaped_schema = escape_table(schema.empty_table()).schema
    with pa.csv.CSVWriter(file, escaped_schema, write_options=pa.csv.WriteOptions(delimiter=separator)) as writer:
        yield lambda chunk: writer.write(escape_table(chunk))


def escape_table(table: pa.Table) -> pa.Table:
    """Convert `table` to types that CSV can hold, and escape formulas in its names and its text."""
    columns = []
    for column in map(stringify_unsupported_type, table.columns):
        value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if value_type in (pa.string(), pa.large_string(), pa.string_view()):
            column = pc.replace_substring_regex(column.cast(pa.string()), FORMULA_PATTERN, FORMULA_REPLACEMENT)
        columns.append(column)
    return pa.table(columns, names=[escape_formula(name) for name in table.column_names])


def stringify_unsupported_type(column: ArrowArray) -> ArrowArray:
    """Apply Python's `str` to the types that Arrow cannot cast to text, and to durations, whose unit it would drop."""
    if pa.types.is_duration(column.type):
        column = column.cast(pa.duration("us"), safe=False)
    elif not is_compound_type(column.type) and not is_binary_type(column.type):
        return column
    cells = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in column.to_pylist())
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


@contextmanager
def open_parquet_writer(file: BinaryIO, schema: pa.Schema) -> Iterator[WriteChunk]:
    with pa.parquet.ParquetWriter(file, schema) as writer:
        yield writer.write


@contextmanager
def open_json_lines_writer(file: BinaryIO, schema: pa.Schema) -> Iterator[WriteChunk]:
    # DuckDB's column names are case-insensitive, so the keys are query parameters and the columns are numbered.
    aliases = [f"c{index}" for index in range(len(schema))]
    key_value_pairs = ", ".join(f"?::VARCHAR, {alias}" for alias in aliases)
    query = f"SELECT json_object({key_value_pairs})::VARCHAR || chr(10) FROM chunk"

    def write_chunk(chunk: pa.Table) -> None:
        connection.register("chunk", pa.table([replace_nan(column) for column in chunk.columns], names=aliases))
        lines = connection.sql(query, params=schema.names).to_arrow_table()[0].combine_chunks()
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0]
        file.write(text.as_buffer())

    with connect_duckdb() as connection:
        yield write_chunk


def replace_nan(column: ArrowArray) -> ArrowArray:
    """Replace NaN, which JSON lacks, with null."""
    if not pa.types.is_floating(column.type):
        return column
    if column.type == pa.float16():  # which DuckDB does not support
        column = column.cast(pa.float32())
    return pc.if_else(pc.is_nan(column), None, column)


@contextmanager
def open_workbook_writer(file: BinaryIO, schema: pa.Schema) -> Iterator[WriteChunk]:
    import xlsxwriter

    row_count = 0

    def write_chunk(chunk: pa.Table) -> None:
        nonlocal row_count
        for row in zip(*map(to_sheet_cells, chunk.columns), strict=True):
            row_count += 1
            if row_count > MAX_SHEET_ROWS or sheet.write_row(row_count, 0, row):  # it returns an error code or 0
                raise ValueError(
                    f"a sheet holds {MAX_SHEET_ROWS:,} rows, and a cell {MAX_SHEET_CELL_LENGTH:,} characters; choose"
                    " another format for the output."
                )

    with TemporaryDirectory() as temporary_directory:
        # After a failed write, xlsxwriter leaves its archive open, and it fails again when it is garbage-collected.
        # The archive is therefore built in memory.
        archive = io.BytesIO()
        workbook_options = {"constant_memory": True, "nan_inf_to_errors": True, "tmpdir": temporary_directory}
        workbook = xlsxwriter.Workbook(archive, workbook_options)
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))  # never a formula or a link
        sheet.write_row(0, 0, schema.names)
        try:
            yield write_chunk
        finally:
            try:
                workbook.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                (os_error,) = error.args
                # Frees the open ZipFile now. The garbage collector might close `archive` before it, and print an error.
                traceback.clear_frames(os_error.__traceback__)
                raise os_error from None
        file.write(archive.getbuffer())


def to_sheet_cells(column: ArrowArray) -> list[Any]:
    """Return the cells as numbers if a sheet stores them exactly, and otherwise as strings."""
    column = stringify_unsupported_type(column)
    if pa.types.is_integer(column.type):
        is_exact = all(abs(bound.as_py() or 0) < 10**MAX_SHEET_DIGITS for bound in pc.min_max(column).values())
    else:
        is_exact = pa.types.is_floating(column.type)
    return (column if is_exact else column.cast(pa.string())).to_pylist()


WRITERS: dict[str, Callable[[BinaryIO, pa.Schema], AbstractContextManager[WriteChunk]]] = {
    ".csv": partial(open_delimited_writer, ","),
    ".tsv": partial(open_delimited_writer, "\t"),
    ".parquet": open_parquet_writer,
    ".jsonl": open_json_lines_writer,
    ".ndjson": open_json_lines_writer,
    ".xlsx": open_workbook_writer,
}
