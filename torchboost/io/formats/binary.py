"""Reads the binary formats, whose columns already have types: Parquet, NumPy arrays and spreadsheet workbooks."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from torchboost.data.text import MISSING_VALUE_TOKENS, any_true, clean_text, match_pattern
from torchboost.data.text_inference import is_plain_text
from torchboost.io.columns import ArrowArray, cast_to_text, map_in_threads
from torchboost.io.escaping import quote_values
from torchboost.io.formats.layout import HEAD_ROW_COUNT, TableLayout, detect_layout, filter_data_rows
from torchboost.io.formats.source import ReadContext, TableSource, get_chunk_row_count
from torchboost.io.options import ReadOptions

PARQUET_BUFFER_BYTES = 2**16  # for each column; without a buffer, Arrow loads a whole row group
TRANSPOSE_BLOCK_CELLS = 2**16  # small enough for the CPU cache
MIN_TRANSPOSE_BLOCK_ROWS = 64

GENERATED_NAME_PREFIX = "\x01"  # precedes what fastexcel appends to a duplicate or empty column name
SHEET_EPOCH = date(1899, 12, 31)  # the date that calamine gives to a time of day
ROUNDED_NUMBER_PATTERN = r"-?\d+(\.\d{1,9})?"  # how fastexcel formats a number in a column that also has text


@contextmanager
def open_parquet(file: Path, options: ReadOptions, context: ReadContext) -> Iterator[TableSource]:
    from pyarrow.parquet import ParquetFile  # slow to import

    with pa.OSFile(bytes(file)) as stream:
        create_reader = partial(ParquetFile, stream, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False)
        reader = create_reader()
        schema = reader.schema_arrow
        names = schema.names

        def read_tables(in_chunks: bool) -> Iterable[pa.Table]:
            if in_chunks:
                return map(pa.table, reader.iter_batches(get_chunk_row_count(len(names))))
            # Parquet stores text dictionary-encoded. Reading it that way saves decoding and re-encoding categories.
            text_mask = [dtype in (pa.string(), pa.large_string()) for dtype in schema.types]
            table = create_reader(metadata=reader.metadata, read_dictionary=list(compress(names, text_mask))).read()
            columns = [
                decode_unless_words(cells) if is_text else cells
                for cells, is_text in zip(table.columns, text_mask, strict=True)
            ]
            return [pa.table(columns, names=names)]

        yield TableSource(names, read_tables)


def decode_unless_words(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode dictionary-encoded text that may hold numbers or dates, so that its kind is inferred."""
    if not pa.types.is_dictionary(cells.type):
        return cells
    values = pa.chunked_array([chunk.dictionary for chunk in cells.chunks], cells.type.value_type).cast(pa.string())
    return cells if is_plain_text(clean_text(values, MISSING_VALUE_TOKENS)) else cells.cast(pa.string())


@contextmanager
def open_numpy(file: Path, options: ReadOptions, context: ReadContext) -> Iterator[TableSource]:
    """Open an .npy or .npz file. In an .npz, a vector y is the column y, and a matrix X is X_0, X_1 and so on."""
    arrays = load_arrays(file)
    row_counts = {array.shape[:1] for array in arrays.values()}
    if len(row_counts) != 1 or any(array.ndim not in (1, 2) for array in arrays.values()):
        shapes = ", ".join(f"{name!r} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"the arrays are {shapes}; save arrays with one row for each example, and at most two axes.")
    ((row_count,),) = row_counts
    names = []
    for name, array in arrays.items():
        if array.ndim == 1 or array.shape[1] == 1:
            names.append(name)
        else:
            names.extend(f"{name}_{index}" if name else "" for index in range(array.shape[1]))

    def read_tables(in_chunks: bool) -> Iterator[pa.Table]:
        step = get_chunk_row_count(len(names)) if in_chunks else max(row_count, 1)
        for start in range(0, row_count, step):
            columns = [column for array in arrays.values() for column in split_columns(array[start : start + step])]
            yield pa.table(columns, names=names)

    yield TableSource(names, read_tables, has_header=any(names))


def load_arrays(file: Path) -> dict[str, NDArray[Any]]:
    """Return the arrays of an .npz file, the fields of a structured array, or one array named "". Never unpickles."""
    try:
        content = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {name: content[name] for name in content.dtype.names} if content.dtype.names else {"": content}
        with content:
            return {name: np.asarray(array) for name, array in content.items()}
    except ValueError as error:
        raise ValueError("the file is corrupt or holds Python objects; save arrays of numbers or strings.") from error


def split_columns(array: NDArray[Any]) -> list[pa.Array]:
    """Copy the columns of a vector or a matrix to Arrow arrays in native byte order."""
    matrix = array.reshape(len(array), -1)
    columns = np.empty(matrix.shape[::-1], matrix.dtype.newbyteorder("="))
    step = max(TRANSPOSE_BLOCK_CELLS // max(len(columns), 1), MIN_TRANSPOSE_BLOCK_ROWS)

    def transpose_block(start: int) -> None:
        columns[:, start : start + step] = matrix[start : start + step].T

    map_in_threads(transpose_block, range(0, len(matrix), step))
    return [pa.array(column.astype(str) if column.dtype.kind == "S" else column) for column in columns]


@contextmanager
def open_workbook(file: Path, options: ReadOptions, context: ReadContext) -> Iterator[TableSource]:
    """Open one sheet with fastexcel, which wraps calamine. A formula cell has the value that was saved with it."""
    import fastexcel

    try:
        workbook = fastexcel.read_excel(file.read_bytes())
        name_options: dict[str, Any] = {
            "duplicate_column_separator": GENERATED_NAME_PREFIX,
            "unnamed_column_prefix": GENERATED_NAME_PREFIX,
        }
        sheet_name = select_sheet(workbook, options.sheet)
        load_sheet = partial(workbook.load_sheet, sheet_name, schema_sample_rows=None, **name_options)
        table, layout = read_sheet(load_sheet, options, context)
    except fastexcel.FastExcelError as error:
        raise OSError(str(error)) from error
    yield TableSource(
        layout.header_cells,
        lambda in_chunks: filter_data_rows([table], layout),
        layout.has_header,
        is_free_form=True,
        notices=layout.notices,
    )


def select_sheet(workbook: Any, name: str | None) -> str:
    """Return `name`, or if that is None, the name of the only sheet that has cells."""
    names = workbook.sheet_names
    if name is None and len(names) > 1:
        names = [sheet for sheet in names if workbook.load_sheet(sheet, header_row=None, n_rows=1).width] or names[:1]
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    raise ValueError(f"the workbook has the sheets {quote_values(names)}; set data.sheet to one of them.")


def read_sheet(
    load_sheet: Callable[..., Any], options: ReadOptions, context: ReadContext
) -> tuple[pa.Table, TableLayout]:
    """Return the data rows and the layout. Each load parses the whole sheet, so the common layout needs only one."""
    layout = None
    if options.skip is None and options.header is not False:  # assume that the first row is the header
        load_data = partial(load_sheet, header_row=0)
        table = load_data().to_arrow()
        header = [name.partition(GENERATED_NAME_PREFIX)[0] for name in table.column_names]
        layout = detect_layout([header, *get_head_rows(table)], options, context)
    if layout is None or not layout.has_header or layout.data_start > 1:
        skipped_row_count = options.skip or 0
        head = load_sheet(header_row=None, skip_rows=skipped_row_count, n_rows=HEAD_ROW_COUNT, dtypes="string")
        layout = detect_layout(get_head_rows(head.to_arrow()), options, context)
        if head.total_height <= layout.data_start:
            raise ValueError("the sheet has no rows of data; add some.")
        load_data = partial(load_sheet, header_row=None, skip_rows=skipped_row_count + layout.data_start)
        table = load_data().to_arrow()

    columns = [restore_times(cells) for cells in table.columns]
    mixed_indices = [
        index
        for index, cells in enumerate(columns)
        if cells.type == pa.string() and any_true(match_pattern(cells, ROUNDED_NUMBER_PATTERN))
    ]
    if mixed_indices:
        # All columns are loaded, since `use_columns` counts from column A and not from the table's first column.
        floats = load_data(dtypes="float").to_arrow()
        for index in mixed_indices:
            columns[index] = restore_digits(columns[index], floats.column(index))
    return pa.table(columns, names=layout.header_cells), layout


def get_head_rows(batch: pa.RecordBatch) -> list[list[str]]:
    columns = [cast_to_text(cells).fill_null("").to_pylist() for cells in batch[:HEAD_ROW_COUNT].columns]
    return [list(row) for row in zip(*columns, strict=True)]


def restore_times(cells: ArrowArray) -> ArrowArray:
    """Convert timestamps that all fall on SHEET_EPOCH to times of day."""
    if pa.types.is_timestamp(cells.type) and pc.all(pc.equal(cells.cast(pa.date32()), SHEET_EPOCH)).as_py():
        return cells.cast(pa.time64("us"))
    return cells


def restore_digits(text: ArrowArray, floats: ArrowArray) -> ArrowArray:
    """Replace each number that fastexcel rounded in `text` with the full-precision text of its value in `floats`."""
    rounded = pc.if_else(match_pattern(text, ROUNDED_NUMBER_PATTERN), text, None).cast(pa.float64())
    return pc.if_else(pc.not_equal(rounded, floats).fill_null(False), floats.cast(pa.string()), text)
