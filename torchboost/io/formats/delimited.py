"""Reads CSV and other delimited text. DuckDB's sniffer detects the separator, and Arrow splits the rows.

DuckDB's own parser is not used, since it either rejects mixed line endings or silently drops a long row's last cells.
"""

import csv
import re
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from torchboost.data.text import PADDING, any_true, cast_or_none
from torchboost.io.columns import Column
from torchboost.io.escaping import quote_value
from torchboost.io.formats.layout import HEAD_ROW_COUNT, detect_layout, filter_data_rows
from torchboost.io.formats.source import (
    ReadContext,
    TableSource,
    connect_duckdb,
    escape_duckdb_path,
    open_bytes,
    open_text,
)
from torchboost.io.options import ReadOptions

MAX_HEAD_CHARACTERS = 2**18
MIN_HEAD_LINES = 30
BLOCK_BYTES = 2**22
BLOCK_BYTES_PER_COLUMN = 2**13
MAX_BLOCK_BYTES = 2**30

MAX_SNIFFED_LINES = 40
MAX_SNIFFED_LINE_LENGTH = 1000  # the sniffer's time is superlinear in the number of columns
SNIFF_QUERY = """
    SELECT Delimiter, len(Columns) FROM sniff_csv(
        ?, header = false, all_varchar = true, null_padding = true, strict_mode = false, quote = '', comment = ''
    )
"""
# Quoted text, and decimal commas next to another separator, are masked since they would mislead the sniffer.
MASKED_PATTERN = re.compile(
    r'"[^"]*"|(?<=\d),(?=\d+\W{0,2}[;\t|])|(?<=[;\t|])[^\w\n;\t|,]{0,3}[\d. ]+,\d+\W{0,2}$', re.MULTILINE
)


@contextmanager
def open_delimited(file: Path, options: ReadOptions, context: ReadContext) -> Iterator[TableSource]:
    csv.field_size_limit(min(sys.maxsize, 2**31 - 1))
    lines = read_head_lines(file, options)
    if options.skip is None:
        reject_arff(file, options, lines)
    with TemporaryDirectory() as temporary_directory:
        separator = (
            options.separator
            or detect_separator(lines, Path(temporary_directory, "head"))
            or choose_default_separator(lines, context)
        )
        if separator == " ":
            lines = [strip_trailing_spaces(line) for line in lines]
        quote = options.quote or '"'
        quoting = csv.QUOTE_NONE if options.quote == "" else csv.QUOTE_MINIMAL
        dialect = {"delimiter": separator, "quotechar": quote, "quoting": quoting, "skipinitialspace": True}
        head, line_offsets = split_head_lines(lines, dialect)
        head_text = "".join(lines)
        is_r_dialect = separator == "\t" or head_text.startswith('"')
        layout = detect_layout(head, options, context, allows_any_row_names=is_r_dialect)

        width = len(layout.header_cells)
        skipped_line_count = (options.skip or 0) + line_offsets[layout.data_start]
        keeps_empty_lines = context.keeps_empty_rows and width == 1
        reader = DelimitedReader(file, options, separator, skipped_line_count, width, keeps_empty_lines)
        # Arrow treats spaces before a quote, and spaces that align columns, as part of the cell.
        if separator == " " or re.search(f"{re.escape(separator)} +{re.escape(quote)}", head_text):
            reader = reader.copy_without_spaces(Path(temporary_directory, "copy"), dialect)
        yield TableSource(
            layout.header_cells,
            lambda in_chunks: filter_data_rows(reader.read_tables(in_chunks), layout),
            layout.has_header,
            is_free_form=True,
            separator=separator,
            notices=layout.notices,
        )


def read_head_lines(file: Path, options: ReadOptions) -> list[str]:
    """Return the first lines after `options.skip`, from which the separator and the layout are detected."""
    lines = []
    character_count = 0
    first_line = options.skip or 0
    with open_text(file, options) as text:
        for line in islice(text, first_line, first_line + HEAD_ROW_COUNT):
            lines.append(line)
            character_count += len(line)
            if character_count > MAX_HEAD_CHARACTERS and len(lines) >= MIN_HEAD_LINES:
                break
    return lines


def split_head_lines(lines: list[str], dialect: dict[str, Any]) -> tuple[list[list[str]], list[int]]:
    """Return the rows, and the number of lines before each row and after the last. A quoted cell may span lines."""
    reader = csv.reader(lines, **dialect)
    rows = []
    line_offsets = [0]
    for row in reader:
        rows.append(row)
        line_offsets.append(reader.line_num)
    return rows, line_offsets


def strip_trailing_spaces(line: str) -> str:
    """Remove trailing spaces, which would count as one more cell if spaces are the separator."""
    return line.rstrip(" \n") + "\n"


def reject_arff(file: Path, options: ReadOptions, lines: list[str]) -> None:
    if not any(line.lower().startswith(("@relation", "@attribute")) for line in lines):
        return
    with open_text(file, options) as text:
        header_lines = next((number for number, line in enumerate(text, 1) if line.strip().lower() == "@data"), None)
    if header_lines:
        raise ValueError(
            f"the file is ARFF, whose header is not supported; save it as CSV, or set data.skip={header_lines}"
            " data.header=false data.quote=single and give the columns by position."
        )


def detect_separator(lines: list[str], temporary_file: Path) -> str | None:
    """Return the separator of `lines`, or None if the sniffer finds only one column."""
    non_empty_lines = [line for line in lines if line.strip()][:MAX_SNIFFED_LINES]
    masked_lines = MASKED_PATTERN.sub("x", "".join(non_empty_lines)).rstrip("\n").split("\n")
    if has_only_decimal_commas(masked_lines):
        return " "
    # Given all lines, the sniffer may treat the header as a title, and split the cells at the commas inside them.
    separator = run_sniffer(masked_lines[:1], temporary_file)
    if separator and len({line.count(separator) for line in masked_lines}) == 1:
        return separator
    return run_sniffer(masked_lines, temporary_file)


def has_only_decimal_commas(lines: list[str]) -> bool:
    """Return whether spaces separate a header and rows of equal width, in which every comma is inside a number."""
    header, *rows = lines
    header_width = len(header.split())
    row_widths = {len(row.split()) for row in rows}
    is_aligned = header_width > 1 and row_widths in ({header_width}, {header_width + 1})
    body = "\n".join(rows)
    return is_aligned and "," in body and "," not in header and not re.search(r"[;\t|]|,\D|\D,|,\d+,", body)


def run_sniffer(lines: list[str], temporary_file: Path) -> str | None:
    longest_line = max(lines, key=len)
    if len(longest_line) > MAX_SNIFFED_LINE_LENGTH:
        lines = [longest_line[:MAX_SNIFFED_LINE_LENGTH]]
    temporary_file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    with connect_duckdb() as connection:
        ((separator, width),) = connection.execute(SNIFF_QUERY, [escape_duckdb_path(temporary_file)]).fetchall()
    return str(separator) if width > 1 else None


def choose_default_separator(lines: list[str], context: ReadContext) -> str:
    """Choose for `lines` with no comma, semicolon, bar or tab between cells: a space, unless one column suffices."""
    schema = context.file_schema
    if schema and len(schema.kinds) == 1:
        return schema.separator or ","
    return " " if any(" " in line.strip() for line in lines) else ","


@dataclass
class DelimitedReader:
    """Splits the lines after the first `skipped_line_count` into `width` columns of text."""

    file: Path
    options: ReadOptions
    separator: str
    skipped_line_count: int
    width: int
    keeps_empty_lines: bool  # in a table of one column, an empty line is a row with a missing value
    _invalid_rows: list[pa.csv.InvalidRow] = field(default_factory=list, init=False)  # rows of another width

    def copy_without_spaces(self, copy: Path, dialect: dict[str, Any]) -> Self:
        """Write the data rows to `copy` without the spaces that follow separators, and return a reader for it."""
        with open_text(self.file, self.options) as text, copy.open("w", encoding="utf-8", newline="") as output:
            output.write("\n" * self.skipped_line_count)  # preserves the line numbers
            lines: Iterator[str] = islice(text, self.skipped_line_count, None)
            if self.separator == " ":
                lines = map(strip_trailing_spaces, lines)
            csv.writer(output, delimiter=self.separator).writerows(csv.reader(lines, **dialect))
        options = replace(self.options, encoding=None, quote=None if self.options.quote is None else '"')
        return replace(self, file=copy, options=options)

    def read_tables(self, in_chunks: bool) -> Iterator[pa.Table]:
        arrow_options = self._create_arrow_options()
        row_offset = 0
        try:
            with open_bytes(self.file) as stream:
                if in_chunks:
                    batches = pa.csv.open_csv(stream, *arrow_options)
                else:
                    batches = [pa.csv.read_csv(stream, *arrow_options)]
                for table in map(pa.table, batches):
                    if self.options.quote is None and self.width > 1 and len(table):
                        self._reject_unclosed_quotes(table, row_offset)
                    row_offset += len(table)
                    yield table
        except pa.ArrowInvalid as error:
            if self._invalid_rows:
                raise ValueError(self._describe_invalid_row()) from error
            # Arrow has no exception class for a file without data rows. The caller reports that case.
            if not re.search("Empty CSV file|Could not skip initial", str(error)):
                raise

    def _create_arrow_options(self) -> tuple[pa.csv.ReadOptions, pa.csv.ParseOptions, pa.csv.ConvertOptions]:
        names = [str(index) for index in range(self.width)]
        # A block must hold many rows at any width, or the number of arrays would be quadratic in the width.
        block_size = min(max(BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN * self.width), MAX_BLOCK_BYTES)
        encoding = "utf8" if self.options.codec == "utf-8-sig" else self.options.codec
        quote = '"' if self.options.quote is None else self.options.quote
        return (
            pa.csv.ReadOptions(
                column_names=names, skip_rows=self.skipped_line_count, block_size=block_size, encoding=encoding
            ),
            pa.csv.ParseOptions(
                delimiter=self.separator,
                quote_char=quote or False,
                newlines_in_values=True,
                ignore_empty_lines=not self.keeps_empty_lines,
                invalid_row_handler=self._handle_invalid_row,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )

    def _handle_invalid_row(self, row: pa.csv.InvalidRow) -> str:
        if not row.text.strip(PADDING + self.separator):
            return "skip"
        self._invalid_rows.append(row)
        return "error"

    def _describe_invalid_row(self) -> str:
        """Describe the first invalid row. Arrow's threads report no line numbers, so the file is searched for it."""
        rows_by_first_line = {row.text.splitlines()[0]: row for row in self._invalid_rows}
        location = "a line"
        row = self._invalid_rows[0]
        with open_text(self.file, self.options) as text:
            for line_number, line in islice(enumerate(text, 1), self.skipped_line_count, None):
                if line.rstrip("\n") in rows_by_first_line:
                    location = f"line {line_number}"
                    row = rows_by_first_line[line.rstrip("\n")]
                    break
        return (
            f"{location} has {row.actual_columns} cells where the table has {self.width}: {quote_value(row.text)};"
            " correct or remove it, or set data.separator, data.quote or data.skip."
        )

    def _reject_unclosed_quotes(self, table: pa.Table, row_offset: int) -> None:
        """Raise ValueError for a cell that an unclosed quote merged with the following rows.

        Such a cell has as many separators for each line break as a complete row has.
        """
        for index, cells in enumerate(table.columns):
            starts_with_number = cells[0].is_valid and cast_or_none(cells[:1], pa.float64()) is not None
            if starts_with_number and index < self.width - 1:
                continue  # the number parser rejects such a cell
            if not any_true(pc.match_substring(cells, "\n")):
                continue
            line_breaks = pc.count_substring(pc.utf8_rtrim(cells, "\r\n"), "\n")
            spans_rows = pc.equal(pc.count_substring(cells, self.separator), pc.multiply(line_breaks, self.width - 1))
            is_merged = pc.and_(spans_rows, pc.greater(line_breaks, 0))
            if any_true(is_merged) and self._has_valid_quoting:
                # Two unmatched quotes can pair up by chance: ditto marks, or quotes around several complete rows.
                is_merged = pc.and_(is_merged, pc.match_substring_regex(cells, self._build_merged_rows_pattern(index)))
            reason = "which suggests an unclosed quote; close it, or set data.quote to none, or to double to keep it"
            Column(f"column_{index}", cells, row_offset).reject_rows(is_merged, reason)

    def _build_merged_rows_pattern(self, column_index: int) -> str:
        """Match a cell that a lone quote opened, or that spans a complete row between two partial ones."""
        separator = re.escape(self.separator)
        cell = f"[^\n{separator}]*"
        first_row = separator.join([cell] * (self.width - column_index))
        complete_row = separator.join([cell] * self.width)
        last_row = separator.join([cell] * (column_index + 1))
        return f"^[\r\n{separator}]|^{first_row}\n(?:{complete_row}\n)+{last_row}$"

    @cached_property
    def _has_valid_quoting(self) -> bool:
        """Whether every quoted cell is closed, directly before a separator or a line ending."""
        with open_text(self.file, self.options) as text:
            rows = csv.reader(islice(text, self.skipped_line_count, None), delimiter=self.separator, strict=True)
            try:
                deque(rows, maxlen=0)
            except csv.Error:
                return False
        return True
