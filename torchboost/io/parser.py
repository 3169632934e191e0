"""Converts a file's columns to features, targets and sample weights.

A parsed feature is an Arrow array of numbers, of timestamps, or of dictionary-encoded categories. A `hint` is the last
fix that an error message suggests, such as "or leave the cell empty".
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from torchboost.data import text_inference
from torchboost.data.arrays import DATE, MAX_EXACT_INTEGER, NUMBER
from torchboost.data.labels import has_too_many_classes
from torchboost.data.targets import MAX_TARGET, find_invalid_targets, find_invalid_weights
from torchboost.data.text import (
    MISSING_VALUE_TOKENS,
    PROBE_SIZE,
    any_true,
    cast_or_none,
    clean_text,
    count_true,
    majority_match,
    match_pattern,
)
from torchboost.data.text_inference import TIMESTAMP, is_identifier_column, is_plain_text, parse_iso_dates
from torchboost.data.text_patterns import INTEGER_DAYS, NUMBER_LIKE, TIME, UNSUPPORTED_VALUE
from torchboost.io.categories import encode_categories, to_dictionary_array
from torchboost.io.columns import ArrowArray, Column, cast_to_float, cast_to_text, is_date_type, is_numeric_type
from torchboost.io.dates import parse_formatted_dates, parse_times
from torchboost.io.escaping import quote_value
from torchboost.io.numbers import parse_formatted_numbers, parse_plain_numbers
from torchboost.io.options import CLASSIFIER_OVERRIDES

TRAINING_HINT = "or name the column in data.categorical or data.drop"
MISSING_TARGET_REASON = "so the row has no target; fill it in or remove the row"
MISSING_LABEL_REASON = f"{MISSING_TARGET_REASON}, or if that is a class, set data.missing"


class ParsedTarget(NamedTuple):
    y: NDArray[Any]
    classes: list[Any]  # sorted; empty for regression
    labels: list[str]  # the most frequent text of each class in the file


@dataclass
class ColumnParser:
    """Parses the columns of one file.

    The first four fields are settings, as in `ReadOptions`. The others record what the parsed cells showed, by column
    name, as in `FileSchema`. Different columns may be parsed concurrently.
    """

    decimal: str | None = None
    date_order: str | None = None
    missing: list[str] | None = None
    match_case: bool | None = None
    units: dict[str, str] = field(default_factory=dict)
    max_fractions: dict[str, float] = field(default_factory=dict)
    date_orders: dict[str, str] = field(default_factory=dict)
    notices: dict[str, str] = field(default_factory=dict)

    def infer_and_parse(self, column: Column) -> ArrowArray:
        """Parse a training column as the kind that its Arrow type or its cells indicate."""
        if is_date_type(column.cells.type):
            return self.parse_dates(column)
        if not column.is_text and not is_numeric_type(column.cells.type):
            return self.parse_categories(column)
        if column.is_text:  # the fast path for a column of words
            head = column.cells[:PROBE_SIZE]
            if cast_or_none(head, pa.float64()) is None and is_plain_text(head):
                encoded = to_dictionary_array(column.cells)
                if is_plain_text(self._clean_text(encoded.dictionary)):
                    return self.parse_categories(column._replace(cells=encoded))

        cells, values = self._try_plain_numbers(column)
        if values is None:
            return self._infer_and_parse_text(column, cells)
        if is_identifier_column(cells, values):
            self.notices[column.name] = (
                f"column {quote_value(column.name)} is read as categories, since its integers have leading zeros or"
                " too many digits for a float (data.numeric makes it numeric)"
            )
            return self.parse_categories(column)
        self._record_unit(column, column.unit, values)
        return values

    def _infer_and_parse_text(self, column: Column, text: ArrowArray) -> ArrowArray:
        """Parse a column whose cleaned `text` is not all plain numbers."""
        timestamps = parse_iso_dates(text)
        if timestamps is not None:
            return timestamps
        kind = text_inference.infer_kind(text)
        if kind == DATE:
            return self.parse_dates(column)
        if kind == NUMBER:
            return self.parse_numbers(column)
        if kind == text_inference.UNSUPPORTED:
            column.reject_rows(
                pc.and_not(match_pattern(text, UNSUPPORTED_VALUE), match_pattern(text, NUMBER_LIKE)),
                "which looks like a quantity or a date in an unsupported format; write plain numbers or dates such as"
                f" 2024-01-31, {TRAINING_HINT}",
            )
        return self.parse_categories(column)

    def parse_numbers(self, column: Column, hint: str = TRAINING_HINT) -> ArrowArray:
        """Return the values as floats, or as int64 if floats would round them, and record the column's unit."""
        if not column.is_text and not is_numeric_type(column.cells.type):
            column = column._replace(cells=cast_to_text(column.cells))
        cells, values = self._try_plain_numbers(column)
        if values is not None:
            values = text_inference.restore_large_integers(cells, values)
            unit = column.unit
        elif text_inference.all_match(cells, INTEGER_DAYS) or (
            any_true(match_pattern(cells, TIME)) and majority_match(cells, TIME)
        ):
            values, unit = parse_times(column, cells, hint)
        else:
            values, unit = parse_formatted_numbers(column, cells, self.decimal, hint)
        self._record_unit(column, unit, values)
        return values

    def parse_dates(self, column: Column, hint: str = TRAINING_HINT, default_order: str | None = None) -> ArrowArray:
        """Return timestamps in UTC, and record the date order. `default_order` applies if the cells do not show it."""
        if is_date_type(column.cells.type):
            return column.cells.cast(TIMESTAMP, safe=False)
        text = self._clean_text(cast_to_text(column.cells))
        timestamps = parse_iso_dates(text)
        if timestamps is None:
            order = self.date_order or self.date_orders.get(column.name)
            timestamps, order = parse_formatted_dates(column, text, order, default_order, hint)
            if order:
                self.date_orders[column.name] = order
        return timestamps

    def parse_categories(self, column: Column) -> pa.DictionaryArray:
        values, notice = encode_categories(column, self.missing, self.match_case)
        if notice:
            self.notices[column.name] = notice
        return values

    def parse_labels(self, column: Column, is_categorical: bool) -> ParsedTarget:
        """Parse a classification target.

        Unless `is_categorical`, labels that are all numbers become numbers, so that 9 sorts before 10 and 1.0 equals 1.
        """
        encoded = self.parse_categories(column)
        column.reject_rows(encoded.is_null(), MISSING_LABEL_REASON)
        names = encoded.dictionary
        indices = np.asarray(encoded.indices)

        values = np.array(names.to_pylist())
        if pa.types.is_boolean(column.cells.type):
            values = values == "true"
        elif not is_categorical and 2 * count_true(match_pattern(names, NUMBER_LIKE).take(indices)) > len(indices):
            numbers = self._parse_label_numbers(column, names, indices)
            if not is_identifier_column(names, numbers) and not are_version_numbers(np.asarray(numbers), len(indices)):
                values = cast_exact_integers(np.asarray(numbers))

        by_frequency = np.argsort(-np.bincount(indices), kind="stable")
        classes, first_occurrences = np.unique(values[by_frequency], return_index=True)
        return ParsedTarget(values[indices], classes.tolist(), names.take(by_frequency[first_occurrences]).to_pylist())

    def _parse_label_numbers(self, column: Column, names: pa.Array, indices: NDArray[Any]) -> ArrowArray:
        """Return the number for each of the distinct labels `names`. `indices` maps the rows to them."""
        numbers = parse_plain_numbers(names, self.decimal if column.is_text else ".")
        if numbers is not None:
            return numbers
        row_numbers = self.parse_numbers(column, "or name the column in data.categorical")
        column.reject_rows(row_numbers.is_null(), MISSING_LABEL_REASON)
        _, first_rows = np.unique(indices, return_index=True)
        return row_numbers.take(first_rows)

    def parse_regression_target(self, column: Column, required: bool = True) -> NDArray[np.float64]:
        """Parse a regression target. A missing value raises ValueError if `required`, and is NaN otherwise."""
        hint = f"or if the column holds classes, use {CLASSIFIER_OVERRIDES}"
        values = np.array(self.parse_numbers(column, hint), np.float64)
        is_missing = np.isnan(values)
        if required:
            column.reject_rows(pa.array(is_missing), MISSING_TARGET_REASON)
        reason = f"but a target must be within ±{MAX_TARGET}; correct it or remove the row"
        column.reject_rows(pa.array(find_invalid_targets(values) & ~is_missing), reason)
        return values

    def parse_weights(self, column: Column, is_required: NDArray[np.bool_] | bool = True) -> NDArray[np.float64]:
        """Parse sample weights. Only the rows in the mask `is_required` are validated."""
        weights = np.array(self.parse_numbers(column, "or choose another data.weight"), np.float64)
        is_invalid = find_invalid_weights(weights) & is_required
        column.reject_rows(pa.array(is_invalid), "which is not a valid weight; write a number, 0 or more")
        return weights

    def _clean_text(self, text: ArrowArray) -> ArrowArray:
        return clean_text(text, MISSING_VALUE_TOKENS if self.missing is None else self.missing)

    def _try_plain_numbers(self, column: Column) -> tuple[ArrowArray, ArrowArray | None]:
        """Return the cells, cleaned if that was necessary, and their values, or None unless all are plain numbers."""
        cells = column.cells
        if not column.is_text:
            values = cast_to_float(cells)
            if self.missing:
                values = pc.if_else(pc.is_in(cast_to_text(cells), pa.array(self.missing)), None, values)
            return cells, values
        if not self.missing:  # a custom token may be a number, such as -999
            values = parse_plain_numbers(cells, self.decimal)
            if values is not None:
                return cells, values
        text = self._clean_text(cells)
        return text, parse_plain_numbers(text, self.decimal)

    def _record_unit(self, column: Column, unit: str, values: ArrowArray) -> None:
        self.units.pop(column.name, None)
        if unit:
            self.units[column.name] = unit
        if unit == "%":
            self.max_fractions[column.name] = pc.max(pc.abs(values.filter(pc.is_finite(values)))).as_py() or 0.0


def are_version_numbers(values: NDArray[Any], row_count: int) -> bool:
    """Return whether two distinct labels have the same fractional value, as 3.1 and 3.10 do.

    `values` has one number for each distinct label. The result is False for a continuous target.
    """
    fractional = values[values != values.round()]
    return len(np.unique(fractional)) < len(fractional) and not has_too_many_classes(len(values), row_count)


def cast_exact_integers(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` as int64 if all are integers that float64 represents exactly, and otherwise unchanged."""
    is_exact_integer = np.isfinite(values) & (values == values.round()) & (abs(values) < MAX_EXACT_INTEGER)
    return values.astype(np.int64) if is_exact_integer.all() else values
