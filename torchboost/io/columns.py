"""`Column`, which holds the unparsed cells of one column, and the Arrow helpers that all parsers share."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from torchboost.data.arrays import CATEGORY, DATE, NUMBER
from torchboost.data.series import SeriesReader
from torchboost.data.text import cast_or_none
from torchboost.io.escaping import quote_value

type ArrowArray = pa.Array | pa.ChunkedArray

# The units of columns of times. A two-part time is parsed as h:mm but may mean m:ss, so it is comparable only with
# other two-part times.
TWO_PART_TIME = "h:mm"
THREE_PART_TIME = "h:mm:ss"
WHOLE_MINUTE_TIME = "h:mm[:ss]"  # whole minutes in a time or duration type, which either format can express
TIME_FORMATS = TWO_PART_TIME, THREE_PART_TIME, WHOLE_MINUTE_TIME


class Column(NamedTuple):
    """The cells of one column in one chunk, with the name and row offset that locate a cell in an error message."""

    name: str
    cells: ArrowArray
    row_offset: int = 0  # the number of data rows in the file before this chunk
    unit: str = ""  # the time format, if `cells` are the seconds of a time or duration type

    @property
    def is_text(self) -> bool:
        return bool(self.cells.type == pa.string())

    def reject_rows(self, is_invalid: ArrowArray, reason: str) -> None:
        """Raise ValueError for the first row in which the mask `is_invalid` is true, if there is one."""
        row = pc.index(is_invalid, True).as_py()
        if row >= 0:
            self.reject_row(row, reason)

    def reject_row(self, row: int, reason: str) -> NoReturn:
        """Raise ValueError with the column name, the row number, the cell's value, and `reason` as the next clause."""
        cell = self.cells[row].as_py()
        value = "empty" if cell is None or not str(cell).strip() else quote_value(cell)
        raise ValueError(f"column {quote_value(self.name)}, data row {self.row_offset + row + 1} is {value}, {reason}.")


def get_column(table: pa.Table, name: str, row_offset: int = 0) -> Column:
    """Return a column of `table`, with every text type cast to `pa.string()`, and times converted to seconds.

    Raises ValueError for a type that cannot be a feature, such as a list, a struct or a UUID.
    """
    cells = table[name]
    if pa.types.is_duration(cells.type) or pa.types.is_time(cells.type):
        seconds = SeriesReader(cells, name).to_floats()
        time_format = THREE_PART_TIME if (seconds % 60 > 0).any() else WHOLE_MINUTE_TIME
        return Column(name, pa.chunked_array([pa.array(seconds, from_pandas=True)]), row_offset, time_format)
    if pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type):
        return Column(name, cells.cast(pa.string()), row_offset)
    is_non_text_binary = is_binary_type(cells.type) and cast_or_none(cells, pa.string()) is None
    if is_non_text_binary or is_compound_type(cells.type):
        raise ValueError(f"column {quote_value(name)} holds {quote_value(str(cells.type))}; name it in data.drop.")
    return Column(name, cells, row_offset)


def get_column_kind(values: ArrowArray) -> str:
    """Return CATEGORY, DATE or NUMBER for the `values` of a parsed column."""
    if pa.types.is_dictionary(values.type):
        return CATEGORY
    return DATE if is_date_type(values.type) else NUMBER


def is_numeric_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` casts to float without parsing. This includes booleans and the type of all-null arrays."""
    predicates = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null
    return any(predicate(dtype) for predicate in predicates)


def is_date_type(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(dtype) or pa.types.is_date(dtype))


def is_binary_type(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype) or pa.types.is_fixed_size_binary(dtype))


def is_compound_type(dtype: pa.DataType) -> bool:
    """Return whether `dtype` is a list, struct, map or extension type."""
    return pa.types.is_nested(dtype) or isinstance(dtype, pa.BaseExtensionType)


def cast_to_text(cells: ArrowArray) -> ArrowArray:
    """Cast `cells` to strings. NaN becomes null."""
    if pa.types.is_floating(cells.type):
        widened = cells.cast(pa.float64()) if cells.type == pa.float16() else cells
        cells = pc.if_else(pc.is_nan(cells), None, widened)
    return cells.cast(pa.string())


def cast_to_float(cells: ArrowArray) -> ArrowArray:
    """Cast `cells` of a numeric type to floats. float32 and float64 are returned unchanged."""
    if cells.type in (pa.float32(), pa.float64()):
        return cells
    if pa.types.is_decimal(cells.type):  # parsing its text gives the same float as a CSV file does
        cells = cast_to_text(cells)
    return cells.cast(pa.float64(), safe=False)


def find_unparsed(text: ArrowArray, values: ArrowArray) -> ArrowArray:
    """Return a mask of the cells that have `text` but whose parsed value is null."""
    return pc.and_(text.is_valid(), values.is_null())


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` on all cores, since Arrow and NumPy release the GIL. The earliest item's error is raised."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, items))
