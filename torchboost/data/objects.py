"""Reads data that is made of Python objects: dicts, nested lists, object arrays and pandas' object columns.

Such data has no dtype, so its values are classified by *family*: text, numbers, dates, durations or times. *Records*
are a dict of one row, a dict of columns, or a list with a dict per row.
"""

import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchboost.data import arrays
from torchboost.data.categories import format_category

TYPES_BY_FAMILY: dict[str, Any] = {
    "text": str,
    "durations": timedelta | np.timedelta64,  # before numbers, since np.timedelta64 is an integer type
    "numbers": Real | Decimal | np.bool_,
    "dates": date | np.datetime64,
    "times": time,
}
TEMPORAL_FAMILIES = ("dates", "durations", "times")


def get_family(value_type: type) -> str | None:
    """Returns the family of a Python type, or None if the type is not supported."""
    return next((family for family, types in TYPES_BY_FAMILY.items() if issubclass(value_type, types)), None)


def infer_column_family(column: Any, description: str) -> str:
    """Returns the family of a pandas object column, and raises ValueError unless all its values share one.

    A column without values is text, since a categorical column without categories constrains no later input.
    """
    is_present = column.notna().to_numpy()
    values = column.to_numpy()[is_present]
    family_by_type = {value_type: get_family(value_type) for value_type in set(map(type, values))}
    families = set(family_by_type.values())
    if len(families) <= 1 and None not in families:
        return next(iter(families), None) or "text"
    row_families = list(map(family_by_type.get, map(type, values)))
    majority = Counter(row_families).most_common(1)[0][0]
    index = next(index for index, family in enumerate(row_families) if family != majority or family is None)
    cell = f"{description} has {reprlib.repr(values[index])} at row {np.flatnonzero(is_present)[index]}"
    if row_families[index] is None or majority is None:
        raise ValueError(f"{cell}; a column must hold only numbers, only text or only dates, so convert or drop it.")
    raise ValueError(f"{cell}, among {majority}; correct it, or make it None if it is missing.")


def is_temporal_column(column: Any) -> bool:
    """Returns whether a pandas column holds Python objects of a single temporal family."""
    if column.dtype != object:
        return False
    families = set(map(get_family, set(map(type, column.to_numpy()))))
    return len(families) == 1 and families.pop() in TEMPORAL_FAMILIES


def normalize_values(values: list[Any]) -> list[Any]:
    """Converts `values` to built-in numbers if all are numbers, and otherwise to category names.

    It returns the same list object if there is nothing to convert.
    """
    value_types = set(map(type, values))
    if value_types <= {str} or value_types <= {int, float, bool}:
        return values
    converted = [convert_number(value) if get_family(type(value)) == "numbers" else str(value) for value in values]
    return list(map(format_category, converted)) if str in map(type, converted) else converted


def convert_number(value: Any) -> float:
    """Converts an integer or an integer-valued Decimal to `int`, and any other number to `float`."""
    is_integer_decimal = isinstance(value, Decimal) and value.is_finite() and value == int(value)
    return int(value) if isinstance(value, Integral) or is_integer_decimal else float(value)


def get_time_since_midnight(value: time) -> timedelta:
    return timedelta(hours=value.hour, minutes=value.minute, seconds=value.second, microseconds=value.microsecond)


def is_records(x: Any) -> bool:
    """Returns whether `x` is a dict, of one row or of columns, or a list with a dict per row."""
    return isinstance(x, Mapping) or (isinstance(x, list | tuple) and len(x) > 0 and isinstance(x[0], Mapping))


def is_object_matrix(x: Any) -> bool:
    """Returns whether `x` is a two-dimensional NumPy array of objects or strings."""
    return isinstance(x, np.ndarray) and x.ndim == 2 and x.dtype.kind in "OUT"


def has_text_or_dates(matrix: NDArray[Any]) -> bool:
    return any(get_family(value_type) not in ("numbers", None) for value_type in set(map(type, matrix.flat)))


def convert_nested_list(x: Sequence[Any], name: str) -> NDArray[Any]:
    """Converts `x` to an array. If it has text, the dtype is object, so that its numbers stay numbers."""
    array = arrays.as_array(x, name)
    return np.array(x, object) if array.dtype.kind == "U" else array


def convert_to_arrow(x: Any, name: str) -> Any:
    """Converts records or an object matrix to an Arrow table. The columns of a matrix are named by position."""
    import pyarrow as pa

    if isinstance(x, np.ndarray):
        columns = dict(enumerate(x.T.tolist()))
    elif isinstance(x, Mapping) and all(map(is_column, x.values())):
        columns = {key: values.tolist() if hasattr(values, "tolist") else list(values) for key, values in x.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise ValueError(f"{name} has columns of different lengths; give every column one value per row.")
    else:
        rows = [x] if isinstance(x, Mapping) else x
        if not all(isinstance(row, Mapping) for row in rows):
            raise ValueError(f"{name} mixes dicts with other rows; pass a dict for every row.")
        columns = {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain.from_iterable(rows))}
    return pa.table(list(map(convert_column, columns.values())), names=list(map(str, columns)))


def is_column(value: Any) -> bool:
    """Returns whether a dict's value is a sequence, array or series, as opposed to a scalar."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0 or hasattr(value, "null_count")


def convert_column(values: list[Any]) -> Any:
    """Converts `values` to an Arrow array. Values without a common type become text, whose kind is inferred later."""
    import pyarrow as pa

    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        is_missing = [value is None or (isinstance(value, float) and np.isnan(value)) for value in values]
        return pa.array(list(map(format_category, normalize_values(values))), pa.string(), mask=np.array(is_missing))
