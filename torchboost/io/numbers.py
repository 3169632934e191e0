"""Parses text as numbers, and infers a file's decimal mark.

A number may have thousands separators, a currency sign, a percent sign, or parentheses for a negative value. The
decimal mark is "." or ",", or None while no cell depends on it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from torchboost.data.text import PADDING, any_true, cast_or_none, count_true, majority_match, match_pattern
from torchboost.data.text_inference import find_thousands_points
from torchboost.data.text_patterns import (
    BOOLEAN,
    CURRENCY,
    DECIMAL_COMMA_NUMBER,
    DECIMAL_POINT_NUMBER,
    NUMBER_LIKE,
    SPACES,
    build_number_pattern,
)
from torchboost.io.columns import ArrowArray, Column, find_unparsed, map_in_threads

MIN_SAMPLE_ROWS = 20
MAX_SAMPLE_ROWS = 1000
MAX_SAMPLE_CELLS = 20_000
AMBIGUOUS_MARK_REASON = "which has either decimals or thousands; set data.decimal=point or data.decimal=comma"
FLOAT_SYNTAX_REPLACEMENTS = {",": ".", "−": "-", "∞": "inf", "(": "-", ")": ""}


class DecimalVote(NamedTuple):
    mark: str | None  # the mark that more cells require, or None if no cell requires either
    affects_values: bool  # whether any numeric column has a point or a comma


def parse_plain_numbers(text: ArrowArray, decimal_mark: str | None) -> ArrowArray | None:
    """Return `text` as float64, or None if a cell has anything but a sign, digits, a decimal mark and an exponent.

    This is the fast path. `parse_formatted_numbers` handles the other columns.
    """
    if decimal_mark == ",":
        if any_true(pc.match_substring(text, ".")):
            return None
        text = pc.replace_substring(text, ",", ".")
    return cast_or_none(text, pa.float64())


def parse_formatted_numbers(
    column: Column, text: ArrowArray, decimal_mark: str | None, hint: str
) -> tuple[ArrowArray, str]:
    """Parse `text`, the cleaned cells of `column`. Return the float64 values and the unit: a currency sign, "%" or "".

    Raises ValueError, with `hint` as the last suggested fix, for a cell that is not a number or has another unit.
    """
    if count_true(match_pattern(text, BOOLEAN)) == len(text) - text.null_count:
        return pc.equal(pc.utf8_lower(text), "true").cast(pa.float64()), ""

    valid_text = pc.if_else(match_pattern(text, build_number_pattern(decimal_mark)), text, None)
    row = pc.index(find_unparsed(text, valid_text), True).as_py()
    if row >= 0:
        if any_true(match_pattern(text[row : row + 1], f"{DECIMAL_POINT_NUMBER}|{DECIMAL_COMMA_NUMBER}")):
            reason = "whose decimal mark differs from that of other numbers; set data.decimal to point or comma"
        else:
            reason = "which is not a number; correct it, list it in data.missing"
        column.reject_row(row, f"{reason}, {hint}")

    thousands_mark = "." if decimal_mark == "," else ","
    digits = pc.replace_substring_regex(valid_text, f"[{CURRENCY}%'’{SPACES}{thousands_mark}]", "")
    for original, replacement in FLOAT_SYNTAX_REPLACEMENTS.items():
        digits = pc.replace_substring(digits, original, replacement)
    values = pc.if_else(pc.equal(digits, "-"), "0", digits).cast(pa.float64())  # accounting formats write 0 as "$ -"

    cell_units = pc.replace_substring_regex(valid_text, f"[^{CURRENCY}%]+", "")
    unit = next(filter(None, cell_units.unique().to_pylist()), "")
    # A currency sign may be omitted. Among percentages, 5 may mean 5% or 500%, so only 0 may omit the sign.
    is_exempt = pc.equal(values, 0) if unit == "%" else pc.equal(cell_units, "")
    has_other_unit = pc.and_not(pc.not_equal(cell_units, unit), is_exempt)
    column.reject_rows(has_other_unit, f"but other cells are in {unit}; use one unit, {hint}")
    if unit == "%":
        values = pc.divide(values, 100)
    return values, unit


def infer_decimal_mark(columns: Sequence[Column], separator: str | None, default: str | None) -> str | None:
    """Return the decimal mark that most cells require, or None if no value depends on it.

    If every cell is ambiguous, as 1,234 and 1.234 are, the result is `default`. Without a default, 1,234 raises
    ValueError. So does 1.234 if it has a currency sign, or if the file's `separator` allows decimal commas.
    """
    text_columns = [column for column in columns if column.is_text and len(column.cells)]
    if not text_columns:
        return None
    allows_commas = allows_decimal_commas(separator)
    row_count = len(text_columns[0].cells)
    sample_size = min(MAX_SAMPLE_ROWS, max(MIN_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(text_columns)))
    sample_rows = pa.array(np.arange(0, row_count, math.ceil(row_count / sample_size)))
    vote = vote_on_decimal_mark([column.cells.take(sample_rows) for column in text_columns])

    if vote.mark is None and len(sample_rows) < row_count and (allows_commas or vote.affects_values):
        # The sample is inconclusive, so all rows vote.
        marked_columns = [select_marked_cells(column.cells) for column in text_columns]
        marked_columns = [cells for cells in marked_columns if len(cells)]
        if marked_columns:
            vote = vote_on_decimal_mark(marked_columns)

    if vote.mark or not vote.affects_values:
        return vote.mark
    if default:
        return default
    ambiguous_pattern = "[.,]" if allows_commas else f",|[{CURRENCY}].*[.]|[.].*[{CURRENCY}]"
    for column in text_columns:
        text = pc.utf8_trim(column.cells, PADDING)
        is_ambiguous = pc.match_substring_regex(text, ambiguous_pattern)
        if any_true(is_ambiguous) and majority_match(text, NUMBER_LIKE):
            column.reject_rows(pc.and_(is_ambiguous, match_pattern(text, DECIMAL_POINT_NUMBER)), AMBIGUOUS_MARK_REASON)
    return "."


def allows_decimal_commas(separator: str | None) -> bool:
    """Return whether a file with this `separator` may come from a locale that writes 1234 as 1.234."""
    return separator not in (",", None)


def select_marked_cells(text: ArrowArray) -> ArrowArray:
    """Return the cells that contain a point or a comma."""
    return text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))


def vote_on_decimal_mark(columns: list[ArrowArray]) -> DecimalVote:
    """Count the cells that are numbers under only one of the two decimal marks. A tie goes to the point.

    A column is ignored unless most of its cells with a point or a comma are numbers.
    """
    # Compiling a pattern is slow, so all columns are matched as one array.
    chunks = [chunk for cells in columns for chunk in getattr(cells, "chunks", [cells])]
    text = pc.utf8_trim(pa.chunked_array(chunks, pa.string()), PADDING).fill_null("")
    column_offsets = np.cumsum([0, *map(len, columns[:-1])])

    def count_per_column(mask: ArrowArray) -> np.ndarray:
        return np.add.reduceat(np.asarray(mask, np.int64), column_offsets)

    has_mark = pc.match_substring_regex(text, "[.,]")
    parses_with_point = pc.and_(has_mark, match_pattern(text, DECIMAL_POINT_NUMBER))
    parses_with_comma = pc.and_(has_mark, match_pattern(text, DECIMAL_COMMA_NUMBER))
    is_number = pc.or_(parses_with_point, parses_with_comma)
    is_numeric_column = count_per_column(is_number) > count_per_column(pc.and_not(has_mark, is_number))
    point_votes = count_per_column(pc.and_not(parses_with_point, parses_with_comma))[is_numeric_column].sum()
    comma_votes = count_per_column(pc.and_not(parses_with_comma, parses_with_point))[is_numeric_column].sum()

    if comma_votes > point_votes:
        return DecimalVote(",", affects_values=True)
    return DecimalVote("." if point_votes else None, affects_values=bool(is_numeric_column.any()))


def reject_thousands_points(columns: Sequence[Column], separator: str | None) -> None:
    """Raise ValueError for a column that has both 1.210 and 990, whichever decimal mark the other columns have.

    If `separator` is None, the format has a number type, so only a cell with a currency sign can be ambiguous.
    """

    def check_column(column: Column) -> None:
        row = find_thousands_points(column.cells) if column.is_text else None
        if row is None:
            return
        has_currency = any(sign in column.cells[row].as_py() for sign in CURRENCY)
        if (separator or has_currency) and majority_match(pc.utf8_trim(column.cells, PADDING), NUMBER_LIKE):
            column.reject_row(row, AMBIGUOUS_MARK_REASON)

    map_in_threads(check_column, columns)
