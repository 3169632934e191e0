"""Reads a validation file, a test file or a file to predict with the schema of the training file.

Columns are matched to the training file's by name, or by position if either file has no header. Each feature keeps the
kind, the categories and the unit that it had in training.
"""

import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from torchboost.data.arrays import CATEGORY, DATE, NUMBER
from torchboost.data.text import any_true, count_true, normalize_notation
from torchboost.data.text_inference import all_match
from torchboost.data.text_patterns import BOOLEAN, NUMBER_LIKE
from torchboost.distributed import SINGLE_PROCESS, Communicator
from torchboost.io.categories import find_category_indices
from torchboost.io.columns import TIME_FORMATS, WHOLE_MINUTE_TIME, ArrowArray, Column, get_column, map_in_threads
from torchboost.io.escaping import quote_value, quote_values
from torchboost.io.formats import open_table
from torchboost.io.formats.layout import drop_footer
from torchboost.io.formats.source import ReadContext, TableSource
from torchboost.io.numbers import infer_decimal_mark, reject_thousands_points
from torchboost.io.options import ColumnRoles, ReadOptions
from torchboost.io.parser import MISSING_LABEL_REASON, ColumnParser
from torchboost.io.schema import FileColumns, FileSchema, LabeledRows
from torchboost.io.training import TrainingFile

INFERENCE_HINT = "or leave the cell empty"
MAX_PERCENT_GROWTH = 2  # relative to the largest percentage in training


class InferenceReader:
    """Parses the chunks of an open file as the training file was parsed.

    Attributes:
        target: The name of this file's target column, or None if it has none.
        weight: The name of this file's weight column, or None if it has none.
        kept_columns: The names of the columns that `data.keep` copies to the output.
        unknown_category_counts: For each feature, the number of parsed rows whose value is not in `categories`.
    """

    def __init__(
        self,
        source: TableSource,
        options: ReadOptions,
        roles: ColumnRoles,
        file_schema: FileSchema,
        categories: dict[str, pa.Array],
        keep: Any,
    ) -> None:
        self.source = source
        self.file_schema = file_schema
        self.categories = categories
        self.file_columns = FileColumns(source.names)
        self.parser = ColumnParser(
            options.decimal,
            options.date_order,
            file_schema.missing if options.missing is None else options.missing,
            file_schema.match_case if options.match_case is None else options.match_case,
        )
        self.unknown_category_counts: Counter[str] = Counter()
        self._footer_row_count = options.footer
        self._empty_features = list(file_schema.kinds)  # the features that have had no value so far
        # Position -> training name, for the non-feature columns that only the file's width identifies.
        self._assumed_columns: dict[int, str] = {}

        target = source.target if roles.target is None else self.file_columns.resolve_column(roles.target, "target")
        weight = None if roles.weight is None else self.file_columns.resolve_column(roles.weight, "weight")
        self.kept_columns = self.file_columns.resolve_columns(keep, "keep")
        dropped = self.file_columns.resolve_columns(roles.drop, "drop")
        # Column name in the training file -> column name in this file.
        self._column_map = self._match_by_name() or self._match_by_position(dropped, target, weight)
        self.target = target or self._column_map.get(file_schema.target or "")
        self.weight = weight or self._column_map.get(file_schema.weight or "")

    def _match_by_name(self) -> dict[str, str] | None:
        """Map the training file's column names to this file's. Return None if they must be matched by position."""
        schema = self.file_schema
        expected = {name for name in [*schema.kinds, schema.target, schema.weight] if name}
        column_map = {}
        for name in sorted(expected):
            match = self.file_columns.find_name(name)
            if match and (match == name or match not in expected):  # if "a" and "A" are expected, each needs its own
                column_map[name] = match
        if not self.source.has_header:
            return None
        absent = [name for name in schema.kinds if name not in column_map]
        if not absent:
            return column_map
        if schema.header is False or self.source.target is not None:
            return None
        message = f"{self.file_columns.describe_absent(absent[0])}; give it the columns that the model was trained on"
        if not column_map and self.source.is_free_form:
            message += "; if it has no header, set data.header=false"
        raise ValueError(f"{message}.")

    def _match_by_position(self, dropped: list[str], target: str | None, weight: str | None) -> dict[str, str]:
        """Map the training file's column names to this file's, with the first layout that has the same width."""
        schema = self.file_schema
        without_target = [name for name in schema.names if name != schema.target]
        without_weight = [name for name in without_target if name != schema.weight]
        layouts = [without_target, without_weight, list(schema.kinds)]
        if not target:
            layouts.insert(0, schema.names)
        unassigned = [name for name in self.source.names if name not in dropped and name not in (target, weight)]
        not_kept = [name for name in unassigned if name not in self.kept_columns]

        for names, layout in itertools.product([unassigned, not_kept], layouts):
            if len(layout) != len(names):
                continue
            column_map = dict(zip(layout, names, strict=True))
            for training_name, name in column_map.items():
                if training_name in schema.kinds or training_name in (schema.target, schema.weight):
                    self.file_columns.require_unique(name)
            if not target and (schema.target in layout or len(layout) == len(schema.kinds) + 1):
                self._assumed_columns = {
                    self.source.names.index(name): training_name
                    for training_name, name in column_map.items()
                    if training_name not in schema.kinds and name not in self.kept_columns
                }
            return column_map
        raise ValueError(
            f"the file has {len(unassigned):,} columns to match by position, and the model takes {len(schema.kinds):,};"
            " give it the training file's columns in their order, and name any others in data.target or data.drop."
        )

    @property
    def notices(self) -> list[str]:
        """Messages about the file's layout. The list is complete once all chunks have been read."""
        return self.source.notices

    def read_chunks(self) -> Iterator[pa.Table]:
        """Yield the unparsed data rows in chunks, without the footer."""
        return self._drop_footer(self.source.read_chunks())

    def read_all(self) -> pa.Table:
        """Return all unparsed data rows, without the footer."""
        (table,) = self._drop_footer([self.source.read_all()])
        return table

    def _drop_footer(self, chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
        known_values = {category.strip() for values in self.categories.values() for category in values.to_pylist()}
        return drop_footer(chunks, self._footer_row_count, self.source, known_values | set(self.file_schema.labels))

    def parse_features(self, chunk: pa.Table, row_offset: int) -> pa.Table:
        """Return the features of `chunk`, with the training file's names and order.

        Call this before parsing the chunk's target or weights, since it also infers the decimal mark.
        """
        columns = {name: get_column(chunk, self._column_map[name], row_offset) for name in self.file_schema.kinds}
        if self.parser.decimal is None:
            numeric_columns = [columns[name] for name, kind in self.file_schema.kinds.items() if kind == NUMBER]
            if self.weight:
                numeric_columns.append(get_column(chunk, self.weight, row_offset))
            if self.target and not self.file_schema.labels:
                numeric_columns.append(get_column(chunk, self.target, row_offset))
            self._infer_decimal_mark(numeric_columns)
        features = map_in_threads(lambda name: self._parse_feature(name, columns[name]), columns)
        x = pa.table(features, names=list(columns))
        self._empty_features = [name for name in self._empty_features if self._has_no_values(name, x[name])]
        return x

    def _infer_decimal_mark(self, columns: list[Column]) -> None:
        separator = self.source.separator
        # The same separator suggests the same locale as in training.
        default = self.file_schema.decimal if separator == self.file_schema.separator else None
        self.parser.decimal = infer_decimal_mark(columns, separator, default)
        if default is None and self.parser.decimal != ",":
            reject_thousands_points(columns, separator)

    def _parse_feature(self, name: str, column: Column) -> ArrowArray:
        kind = self.file_schema.kinds[name]
        if kind == DATE:
            return self.parser.parse_dates(column, INFERENCE_HINT, self.file_schema.date_orders.get(name))
        if kind == CATEGORY:
            indices, is_present = self.match_categories(self.categories[name], column)
            matched_count = len(indices) - indices.null_count
            self.unknown_category_counts[name] += count_true(is_present) - matched_count
            return pa.DictionaryArray.from_arrays(indices, self.categories[name])
        values = self.parser.parse_numbers(column, INFERENCE_HINT)
        self._require_training_unit(name, column, values)
        return values

    def _has_no_values(self, name: str, values: ArrowArray) -> bool:
        return not self.unknown_category_counts[name] and count_true(values.is_null(nan_is_null=True)) == len(values)

    def describe_empty_features(self) -> list[str]:
        """Return one message if any feature had no value in the rows parsed so far, and otherwise none."""
        names = [self._column_map[name] for name in self._empty_features]
        return [f"columns with no values, scored as missing in every row: {quote_values(names)}"] if names else []

    def match_categories(self, categories: pa.Array, column: Column) -> tuple[pa.Array, pa.Array]:
        """Return each row's index in `categories`, or null, and a mask of the rows that are not missing."""
        return find_category_indices(categories, column, self.parser.missing, self.parser.match_case)

    def parse_labels(self, column: Column, classes: list[Any]) -> NDArray[Any]:
        """Return each row's class. All labels that the training file lacks become one value outside `classes`."""
        indices, is_present = self.match_categories(pa.array(self.file_schema.labels), column)
        column.reject_rows(pc.invert(is_present), MISSING_LABEL_REASON)
        if not indices.null_count:
            return np.array(classes)[np.asarray(indices)]
        candidates = map(str, itertools.count()) if isinstance(classes[0], str) else itertools.count()
        placeholder = next(label for label in candidates if label not in classes)
        return np.array([*classes, placeholder])[np.asarray(indices.fill_null(len(classes)))]

    def parse_regression_target(self, column: Column, required: bool) -> NDArray[np.float64]:
        """Parse a regression target. A missing value raises ValueError if `required`, and is NaN otherwise."""
        values = self.parser.parse_regression_target(column, required)
        if self.file_schema.target:
            self._require_training_unit(self.file_schema.target, column, pa.array(values))
        return values

    def parse_weights(self, chunk: pa.Table, row_offset: int, is_required: NDArray[np.bool_] | bool = True) -> Any:
        """Return the sample weights, or None if the file has none. Only the rows in `is_required` are validated."""
        if not self.weight:
            return None
        return self.parser.parse_weights(get_column(chunk, self.weight, row_offset), is_required)

    def _require_training_unit(self, training_name: str, column: Column, values: ArrowArray) -> None:
        """Raise ValueError if the parsed `values` of `column` have another unit than in the training file."""
        schema = self.file_schema
        training_unit = schema.units.get(training_name, "")
        if are_units_compatible(self.parser.units.get(column.name, ""), training_unit, schema.has_time_formats):
            return
        max_magnitude = 0.0  # zero is the same in every unit
        if training_unit == "%" and not column.is_text:
            # A spreadsheet stores 49% as 0.49. Its reader does not report cell formats, so only the range is checked.
            max_magnitude = max(1.0, MAX_PERCENT_GROWTH * schema.max_fractions.get(training_name, 0.0))
        reason = f"and in training it was in {training_unit or 'plain numbers'}; use the same unit"
        column.reject_rows(pc.greater(pc.abs(values), max_magnitude), reason)

    def require_unambiguous_layout(self, first_chunk: pa.Table) -> None:
        """Raise ValueError if a file to predict, which may lack the target, has two valid layouts by position.

        For example, id,a,b has the width of a,b,y. Only the settings or class names can distinguish them.
        """
        if not self._assumed_columns or self._has_class_names(first_chunk):
            return
        position, name = next(iter(self._assumed_columns.items()))
        raise ValueError(
            f"the columns are matched by position and the layout is ambiguous: column {position} may be the training"
            f" file's {quote_value(name)}, or the file may have another extra column; give the target's position in"
            " data.target, or list the columns that are not features in data.drop."
        )

    def _has_class_names(self, chunk: pa.Table) -> bool:
        """Return whether the assumed target column mostly holds class names that no feature could hold."""
        labels = pa.array(self.file_schema.labels, pa.string())
        label_keys = normalize_notation(labels)
        if any(any_true(pc.is_in(normalize_notation(values), label_keys)) for values in self.categories.values()):
            return False
        if not self.target or all_match(labels, f"{NUMBER_LIKE}|{BOOLEAN}"):
            return False
        indices, is_present = self.match_categories(labels, get_column(chunk, self.target))
        return 2 * count_true(indices.is_valid()) > count_true(is_present)


def are_units_compatible(unit: str, training_unit: str, has_time_formats: bool) -> bool:
    """Return whether values in `unit` are comparable with values in `training_unit`. A plain number's unit is ""."""
    if unit == training_unit:
        return True
    if unit in TIME_FORMATS and training_unit in TIME_FORMATS:
        return WHOLE_MINUTE_TIME in (unit, training_unit)
    if unit in TIME_FORMATS:
        return not training_unit and not has_time_formats
    if training_unit in TIME_FORMATS or "%" in (unit, training_unit):
        return False
    return not (unit and training_unit)  # a currency sign may be omitted


@contextmanager
def open_inference_reader(
    path: str,
    options: ReadOptions,
    roles: ColumnRoles,
    file_schema: FileSchema,
    categories: dict[str, pa.Array],
    keep: Any = None,
    keeps_empty_rows: bool = False,
) -> Iterator[InferenceReader]:
    """Open the file at `path`. `categories` has the known categories of each categorical feature."""
    with open_table(path, options, ReadContext(roles.target, file_schema, keeps_empty_rows)) as source:
        yield InferenceReader(source, options, roles, file_schema, categories, keep)


def read_evaluation_file(
    path: str, options: ReadOptions, training_file: TrainingFile, communicator: Communicator = SINGLE_PROCESS
) -> tuple[LabeledRows, list[str]]:
    """Read a validation or test file, and return its rows and notices.

    Each rank gets its shard of the features, and all targets and weights.
    """
    schema = training_file.file_schema
    shard = slice(0, sys.maxsize)
    if communicator.size > 1:  # the first pass counts the rows
        with open_inference_reader(path, options, ColumnRoles(), schema, training_file.categories) as reader:
            shard = communicator.get_shard(sum(len(chunk) for chunk in reader.read_chunks()))

    with open_inference_reader(path, options, ColumnRoles(), schema, training_file.categories) as reader:
        if reader.target is None:
            raise ValueError(f"{reader.file_columns.describe_absent(schema.target)}; add the target column.")
        parsed_chunks = []
        row_offset = 0
        for chunk in reader.read_chunks() if communicator.size > 1 else [reader.read_all()]:
            x = reader.parse_features(chunk, row_offset)
            x = x[max(0, shard.start - row_offset) : max(0, shard.stop - row_offset)]
            if not len(x):  # an empty slice would keep the chunk's buffers alive
                x = x.schema.empty_table()
            target = get_column(chunk, reader.target, row_offset)
            if schema.labels:
                y = reader.parse_labels(target, training_file.classes)
            else:
                y = reader.parse_regression_target(target, required=True)
            parsed_chunks.append(LabeledRows(x, y, reader.parse_weights(chunk, row_offset)))
            row_offset += len(chunk)
        rows = concatenate_rows(parsed_chunks)

        notices = reader.describe_empty_features() + reader.notices
        if schema.weight and not reader.weight:
            notices.append(f"the file has no column {quote_value(schema.weight)}, so its rows have equal weights")
        unknown_count = int((~np.isin(rows.y, training_file.classes)).sum()) if schema.labels else 0
        if unknown_count == len(rows.y):
            raise ValueError(f"no row's target is a class of the training file; use {quote_values(schema.labels)}.")
        if unknown_count:
            notices.append(describe_unknown_labels(schema.labels, unknown_count))
        return rows, notices


def concatenate_rows(chunks: list[LabeledRows]) -> LabeledRows:
    x_chunks, y_chunks, weight_chunks = zip(*chunks, strict=True)
    weights = None if weight_chunks[0] is None else np.concatenate(weight_chunks)
    return LabeledRows(pa.concat_tables(x_chunks), np.concatenate(y_chunks), weights)


def describe_unknown_labels(labels: list[str], row_count: int) -> str:
    return f"rows whose target is none of {quote_values(labels, 10)}, counted as errors: {row_count:,}"
