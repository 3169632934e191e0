"""Separates the titles, the header, the data rows and the footer of a delimited file or a sheet.

The libraries' own heuristics can silently treat a data row as a header or a title. Here an ambiguous layout raises
ValueError. `head` is the list of a file's first rows, and `rows` maps the index of each non-empty one to its trimmed
cells. A "value" is a cell that looks like a number, a date or a time.
"""

import math
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from torchboost.data.column_lookup import is_position, normalize_name
from torchboost.data.text import MISSING_VALUE_TOKENS, PADDING, any_true
from torchboost.data.text_patterns import DATE_LIKE, NUMBER_LIKE, TIME
from torchboost.io.columns import Column
from torchboost.io.escaping import quote_value, quote_values
from torchboost.io.formats.source import ReadContext, TableSource
from torchboost.io.options import ReadOptions

HEAD_ROW_COUNT = 200
MAX_SAMPLED_COLUMNS = 50
MIN_SUMMED_ROWS = 5  # with fewer nonzero rows, the last row may equal their sum by chance
VALUE_PATTERN = re.compile(f"{NUMBER_LIKE}|{DATE_LIKE}|{TIME}")
TOTAL_PATTERN = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|totaal|totale|average|mean|合计|合計):?")

type Cells = list[str]


class TableLayout(NamedTuple):
    data_start: int  # the index of the first row below the titles and the header
    header_cells: Cells  # one for each column; "" for a column without a name
    has_header: bool
    notices: list[str]
    keeps_empty_rows: bool


def detect_layout(
    head: list[Cells], options: ReadOptions, context: ReadContext, allows_any_row_names: bool = False
) -> TableLayout:
    """Find the table in the first rows of a file. `allows_any_row_names` is passed to `has_row_names`."""
    trimmed_rows = ([cell.strip(PADDING) for cell in row] for row in head)
    rows = {index: row for index, row in enumerate(trimmed_rows) if any(row)}
    if not rows:
        raise ValueError("the file has no rows; add some, or lower data.skip.")
    width = infer_width(list(rows.values()))
    if width == 1 and context.file_schema is None:
        raise ValueError("the file has one column, so no features; add some, or set data.separator.")

    start, has_header = find_table_start(rows, width, options, context, allows_any_row_names)
    titles = [" ".join(filter(None, row)) for index, row in rows.items() if index < start]
    notices = [f"skipped above the table: {quote_values(titles, 3)}"] if titles else []
    if not has_header:
        if context.keeps_empty_rows:  # empty rows directly above the first data row are data too
            while start > 0 and start - 1 not in rows and len(head[start - 1]) == width:
                start -= 1
        return TableLayout(start, [""] * width, False, notices, context.keeps_empty_rows)

    header = rows[start]
    body = [row for index, row in rows.items() if index > start]
    if has_row_names(header, body, allows_any_row_names):
        header = ["", *header]
    if any(header[width:]) or any(any(row[len(header) :]) for row in body):
        width = len(header)  # the reader then reports the line number of a row with another width
    header = (header + [""] * width)[:width]
    return TableLayout(start + 1, header, True, notices, context.keeps_empty_rows)


def infer_width(rows: list[Cells]) -> int:
    """Return the most frequent length in the last two thirds of `rows`. A tie goes to the first length above 1."""
    length_counts = Counter(len(row) for row in rows[(len(rows) - 1) // 3 :])
    return max(length_counts, key=lambda length: (length_counts[length], length > 1))


def find_table_start(
    rows: dict[int, Cells], width: int, options: ReadOptions, context: ReadContext, allows_any_row_names: bool
) -> tuple[int, bool]:
    """Return the index of the first row below the titles, and whether that row is a header."""
    start = min(rows)
    if options.header is not False:
        header_index = find_expected_header(rows, width, context)
        if header_index is not None:
            return header_index, True
        first_row, *other_rows = rows.values()
        may_be_header = len(first_row) > 1 and not any(map(is_value, first_row))
        if may_be_header and has_row_names(first_row, other_rows, allows_any_row_names):
            return start, True

    if options.skip is None:
        full_rows = [row for row in rows.values() if len(row) == width]
        used_width = max(index + 1 for row in full_rows for index, cell in enumerate(row) if cell)
        table_rows = (index for index, row in rows.items() if not is_title(row, width) and len(row) >= used_width)
        start = next(table_rows, start)
    has_header = options.header
    if has_header is None:
        body = [row for index, row in rows.items() if index > start and len(row) == width]
        has_header = is_header(rows[start], body, context)

    # A skipped row belongs to the table if it starts with a value. Without a header, only a short title is skipped.
    for index, row in rows.items():
        if index >= start:
            break
        is_short_title = len(row) < width and is_title(row, width)
        if is_value(row[0]) or not (has_header or is_short_title):
            return index, bool(options.header)
    return start, has_header


def find_expected_header(rows: dict[int, Cells], width: int, context: ReadContext) -> int | None:
    """Return the index of the first row that has half of the expected column names, unless a data row precedes it."""
    expected = {normalize_name(name) for name in context.file_schema.kinds} if context.file_schema else set()
    if context.target is not None and not is_valid_position(context.target, width):
        expected.add(normalize_name(str(context.target)))
    if not expected:
        return None
    for index, row in rows.items():
        is_sparse_title = is_title(row, width) and sum(map(bool, row)) < max(2, len(expected))
        match_count = len(expected.intersection(map(normalize_name, row)))
        if len(row) + 1 >= width and not is_sparse_title and 2 * match_count >= len(expected):
            return index
        if width > 2 and len(row) == width and not is_title(row, width) and any(map(is_value, row)):
            return None
    return None


def is_header(first_row: Cells, body: list[Cells], context: ReadContext) -> bool:
    """Return whether `first_row` holds column names. Raises ValueError if the evidence is absent or contradictory.

    A word above a column of values suggests a header. A value, or a word that recurs in its column, suggests data.
    """
    schema = context.file_schema
    width = len(first_row)
    expects_names = schema.header if schema else not is_valid_position(context.target, width)
    if expects_names:
        return True  # the error for a missing column will list this row's cells

    suggests_header = False
    suggests_data = False
    unique_word_columns = []  # the first cell does not recur, although the cells below it repeat
    sampled_columns = {*range(0, width, math.ceil(width / MAX_SAMPLED_COLUMNS)), width - 1}
    for index in sorted(sampled_columns):
        first_cell = first_row[index]
        if is_missing(first_cell):
            continue
        cells = [row[index] for row in body if index < len(row) and not is_missing(row[index])]
        if is_value(first_cell):
            suggests_data = True
        elif 2 * sum(map(is_value, cells)) > len(cells):
            suggests_header = True
        elif first_cell in cells:
            suggests_data = True
        elif cells and 2 * len(set(cells)) <= len(cells):
            unique_word_columns.append(index)

    if unique_word_columns and not suggests_data:
        suggests_header = True
    if schema is None:
        has_numbered_names = is_consecutive(first_row) and not any(map(is_consecutive, body))
        if has_numbered_names or context.target % width in unique_word_columns:
            suggests_header = True
    if suggests_header != suggests_data:
        return suggests_header
    if schema and schema.header is False and schema.target and not suggests_header:
        return False  # as in the training file
    raise ValueError(
        f"the first row ({quote_values(first_row, 6)}) may be names or data; set data.header=true or"
        " data.header=false, or data.skip to the number of lines above the table."
    )


def has_row_names(header: Cells, body: list[Cells], allows_any_names: bool) -> bool:
    """Return whether every row starts with a unique name that has no header cell, as R's write.table writes it.

    An unquoted separator in every row looks the same, so the names must be row numbers unless `allows_any_names`.
    """
    if not all(header) or any(len(row) != len(header) + 1 for row in body) or not any(row[-1] for row in body):
        return False
    names = [row[0] for row in body]
    if allows_any_names:
        return len(set(names)) == len(names) and all(name.isdecimal() or not is_value(name) for name in names)
    return any(names == [str(first + index) for index in range(len(names))] for first in (0, 1))


def is_valid_position(column: Any, width: int) -> bool:
    return is_position(column) and -width <= column < width


def is_value(cell: str) -> bool:
    return VALUE_PATTERN.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return not cell or cell in MISSING_VALUE_TOKENS


def is_title(row: Cells, width: int) -> bool:
    """Return whether the non-empty `row` fills at most half of the table's `width` and does not start with a value."""
    cells = [cell for cell in row if cell]
    return width > 1 and 2 * len(cells) <= width and not is_value(cells[0]) and (width > 2 or bool(row[0]))


def is_consecutive(row: Cells) -> bool:
    """Return whether all cells but at most one are consecutive integers, such as 0, 1, 2 or 2022, 2023, 2024."""
    integers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 5]
    if len(integers) <= 2 or len(integers) + 1 < len(row):
        return False
    return all(current == previous + 1 for previous, current in pairwise(integers))


def filter_data_rows(tables: Iterable[pa.Table], layout: TableLayout) -> Iterator[pa.Table]:
    """Yield `tables` without their empty rows, unless `layout` keeps them. Raises ValueError for a repeated header."""
    row_offset = 0
    empty_row_count = 0
    for table in tables:
        is_empty = find_empty_rows(table)
        if is_empty is not None and layout.keeps_empty_rows:
            empty_row_count += int(is_empty.sum())
        elif is_empty is not None:
            table = table.filter(pa.array(~is_empty))
        if layout.has_header and len(layout.header_cells) > 1:
            equals_header = find_equal_rows(table, layout.header_cells)
            if equals_header is not None:
                row_number = row_offset + int(equals_header.argmax()) + 1
                last_name = quote_value(layout.header_cells[-1])
                raise ValueError(f"data row {row_number} repeats the header ({last_name}); remove that row.")
        row_offset += len(table)
        yield table
    if empty_row_count:
        layout.notices.append(f"empty rows, each of which gets a prediction: {empty_row_count:,}")


def find_empty_rows(table: pa.Table) -> NDArray[np.bool_] | None:
    return find_equal_rows(table, [""] * table.num_columns)


def find_equal_rows(table: pa.Table, cells: Cells) -> NDArray[np.bool_] | None:
    """Return a mask of the rows that equal `cells`, or None if there is none. Usually the first column decides."""
    mask = None
    for column, cell in zip(table.itercolumns(), cells, strict=True):
        is_equal = pc.equal(pc.utf8_trim(column.cast(pa.string()), PADDING).fill_null(""), cell)
        mask = is_equal if mask is None else pc.and_(mask, is_equal)
        if not any_true(mask):
            return None
    return np.asarray(mask)


def drop_footer(
    tables: Iterable[pa.Table], footer_row_count: int | None, source: TableSource, known_values: Container[str] = ()
) -> Iterator[pa.Table]:
    """Yield `tables` without their last `footer_row_count` rows.

    If that count is None, a last row with a cell such as "Total" raises ValueError, unless the cell is one of the
    categories and classes in `known_values`.
    """
    dropped_count = footer_row_count or 0
    pending = pa.table({})  # buffered until the next table shows that it has no footer rows
    row_offset = 0
    for table in tables:
        if len(pending) and len(table) <= dropped_count:
            table = pa.concat_tables([pending, table])
        elif len(pending):
            row_offset += len(pending)
            yield pending
        pending = table
    if len(pending) <= dropped_count:
        raise ValueError(f"the file has no rows of data; {'lower data.footer' if dropped_count else 'add some'}.")
    if dropped_count:
        source.notices.append(f"rows dropped at the end: {dropped_count:,}")
    elif footer_row_count is None and source.is_free_form:
        reject_total_row(pending, row_offset, known_values)
    yield pending[: len(pending) - dropped_count]


def reject_total_row(table: pa.Table, row_offset: int, known_values: Container[str]) -> None:
    """Raise ValueError if the last non-empty row has a cell such as "Total" that occurs nowhere above it."""
    is_empty = find_empty_rows(table)
    trailing_empty_count = 0 if is_empty is None else int(is_empty[::-1].argmin())
    last_row = len(table) - 1 - trailing_empty_count
    for name, cells in zip(table.column_names, table.columns, strict=True):
        cell = cells[last_row].as_py()
        is_total = isinstance(cell, str) and TOTAL_PATTERN.fullmatch(cell.strip()) and cell.strip() not in known_values
        if is_total and pc.index(cells, cell).as_py() == last_row:
            reason = f"as in a row of totals; {describe_footer_setting(trailing_empty_count + 1)}"
            Column(name, cells, row_offset).reject_row(last_row, reason)


def reject_sum_row(numeric_columns: list[Column]) -> None:
    """Raise ValueError if every nonzero value in the last row is the sum of the parsed values above it."""
    summed_columns = []
    for column in numeric_columns:
        last_value = column.cells[-1].as_py()
        if not last_value or not np.isfinite(last_value):
            continue
        if not np.isclose(pc.sum(column.cells[:-1]).as_py() or 0, last_value, rtol=1e-6, atol=0):
            return
        if np.count_nonzero(np.nan_to_num(np.asarray(column.cells))) > MIN_SUMMED_ROWS:
            summed_columns.append(column)
    if summed_columns:
        column = summed_columns[0]
        column.reject_row(len(column.cells) - 1, f"the sum of the rows above; {describe_footer_setting(1)}")


def describe_footer_setting(footer_row_count: int) -> str:
    return f"set data.footer={footer_row_count} to drop that row, or data.footer=0 to keep it"
