"""Reads the text formats in which each row is a record of key-value pairs: JSON Lines and LIBSVM."""

import codecs
import io
import json
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from torchboost.data.tables import MAX_FEATURES
from torchboost.io.escaping import quote_value, quote_values
from torchboost.io.formats.source import (
    ReadContext,
    TableSource,
    connect_duckdb,
    escape_duckdb_path,
    get_chunk_row_count,
    is_compressed,
    open_text,
)
from torchboost.io.options import ReadOptions

JSON_OBJECTS = "read_json_objects($1, format = 'auto', hive_partitioning = false, compression = 'uncompressed')"
FIRST_OBJECT_QUERY = f"SELECT json(json) FROM {JSON_OBJECTS} WHERE json_type(json) = 'OBJECT' LIMIT 1"
KEY_LISTS_QUERY = f"SELECT DISTINCT json_keys(json) FROM {JSON_OBJECTS}"
POINTER_QUERY = f"SELECT json_extract_string(json, $2::VARCHAR[]) FROM {JSON_OBJECTS}"
COLUMNS_QUERY = """
    FROM read_json($1, columns = $2, format = 'auto', records = true, hive_partitioning = false,
                   compression = 'uncompressed')
"""

LIBSVM_TARGET = "label"
LIBSVM_LABEL_PATTERN = re.compile(r"^[ \t]*([^\s#]+)", re.MULTILINE)
LIBSVM_DETECTION_LINES = 5
DENSE_COPY_COUNT = 3  # the number of copies of the dense float64 table that a run holds


@contextmanager
def open_json_lines(file: Path, options: ReadOptions, context: ReadContext) -> Iterator[TableSource]:
    """Open JSON Lines, or one JSON array of objects. Values are read as text, since a key's type may vary by row."""
    with TemporaryDirectory() as temporary_directory, connect_duckdb() as connection:
        path = escape_duckdb_path(convert_to_utf8(file, options, Path(temporary_directory, "copy")))
        first_rows = connection.execute(FIRST_OBJECT_QUERY, [path]).fetchall()
        first_object = json.loads(first_rows[0][0]) if first_rows else {}
        key_lists = [keys or [] for (keys,) in connection.execute(KEY_LISTS_QUERY, [path]).fetchall()]
        sorted_keys = sorted({key for keys in key_lists for key in keys})
        all_keys = list(dict.fromkeys([*first_object, *sorted_keys]))
        if not all_keys:
            raise ValueError('the file has no objects; write one on each line, such as {"age": 30, "label": "yes"}.')
        if len(key_lists) == 1 and all(isinstance(value, dict | list) for value in first_object.values()):
            raise ValueError(
                "all values in the file are arrays or objects; write one object for each row, as pandas does with"
                " orient='records'."
            )
        key_groups = group_keys(all_keys, key_lists)

        def read_tables(in_chunks: bool) -> Iterable[pa.Table]:
            if len({key.lower() for key in all_keys}) < len(all_keys):
                return read_by_pointer(connection, path, key_groups)
            text_types = dict.fromkeys(all_keys, "VARCHAR")
            if in_chunks:
                relation = connection.sql(COLUMNS_QUERY, params=[path, text_types])
                return map(pa.table, relation.to_arrow_reader(get_chunk_row_count(len(all_keys))))
            # Reading floats as DOUBLE is much faster, but fails if a later row has a word under the same key.
            float_types = {key: "DOUBLE" for key, value in first_object.items() if isinstance(value, float)}
            with suppress(duckdb.InvalidInputException):
                return [connection.sql(COLUMNS_QUERY, params=[path, text_types | float_types]).to_arrow_table()]
            return [connection.sql(COLUMNS_QUERY, params=[path, text_types]).to_arrow_table()]

        notices = [f"keys read as one column: {quote_values(keys)}" for keys in key_groups if len(keys) > 1]
        yield TableSource([keys[0] for keys in key_groups], read_tables, notices=notices)


def group_keys(all_keys: list[str], key_lists: list[list[str]]) -> list[list[str]]:
    """Return each column's keys. Keys that differ only in case are one column, unless some object has two of them."""
    case_sensitive = {
        key for keys in key_lists for key, occurrences in Counter(map(str.lower, keys)).items() if occurrences > 1
    }
    groups: dict[str, list[str]] = {}
    for key in all_keys:
        groups.setdefault(key if key.lower() in case_sensitive else key.lower(), []).append(key)
    return list(groups.values())


def read_by_pointer(
    connection: duckdb.DuckDBPyConnection, path: str, key_groups: list[list[str]]
) -> Iterator[pa.Table]:
    """Read one column for each group of keys with JSON pointers, since DuckDB's column names are case-insensitive."""
    all_keys = [key for keys in key_groups for key in keys]
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in all_keys]
    relation = connection.sql(POINTER_QUERY, params=[path, pointers])
    for batch in relation.to_arrow_reader(get_chunk_row_count(len(all_keys))):
        cells = {key: pc.list_element(batch[0], index) for index, key in enumerate(all_keys)}
        yield pa.table({keys[0]: pc.coalesce(*(cells[key] for key in keys)) for keys in key_groups})


def convert_to_utf8(file: Path, options: ReadOptions, copy: Path) -> Path:
    """Return `file` if it is uncompressed UTF-8 without a byte-order mark, as DuckDB requires. Otherwise use `copy`."""
    with file.open("rb") as stream:
        if options.encoding is None and not is_compressed(file) and stream.read(3) != codecs.BOM_UTF8:
            return file
    with open_text(file, options) as text, copy.open("w", encoding="utf-8") as output:
        shutil.copyfileobj(text, output)
    return copy


class SparseRows(NamedTuple):
    x: Any  # a SciPy CSR matrix, whose column indices are the indices in the file
    labels: list[str]  # as text, since scikit-learn's floats lose the difference between +1 and 1


def is_libsvm_file(file: Path, options: ReadOptions) -> bool:
    """Return whether the first lines of `file` parse as LIBSVM. Files in that format often have no extension."""
    with open_text(file, options) as text:
        data_lines = (line for line in text if line.partition("#")[0].strip())
        lines = list(islice(data_lines, LIBSVM_DETECTION_LINES))
    try:
        return ":" in "".join(lines) and bool(parse_libsvm_lines(lines, 0).x.nnz)
    except ValueError:
        return False


@contextmanager
def open_libsvm(file: Path, options: ReadOptions, context: ReadContext) -> Iterator[TableSource]:
    """Open lines of `label index:value ...` as a dense table. A feature whose index a line lacks is 0."""
    schema = context.file_schema
    first_index = options.first_index
    with open_text(file, options) as text:
        if schema is None:  # the number of features depends on all lines of a training file
            training_rows = parse_libsvm_lines(text.readlines(), 0)
            if first_index is None:
                first_index = 0 if 0 in training_rows.x.indices else 1
            feature_count = training_rows.x.shape[1] - first_index
        else:
            if first_index is None:
                first_index = 1 if schema.first_index is None else schema.first_index
            feature_count = len(schema.kinds if schema.first_index is None else schema.names[1:])
        if feature_count > MAX_FEATURES:
            raise ValueError(f"the file has {feature_count:,} features and the limit is {MAX_FEATURES:,}; keep fewer.")
        indices = range(first_index, first_index + feature_count)

        def read_tables(in_chunks: bool) -> Iterator[pa.Table]:
            if schema is None:
                yield to_dense_table(training_rows, indices)
                return
            line_offset = 0
            while lines := list(islice(text, get_chunk_row_count(feature_count))):
                yield to_dense_table(parse_libsvm_lines(lines, line_offset), indices)
                line_offset += len(lines)

        names = [LIBSVM_TARGET, *(f"feature_{index}" for index in indices)]
        yield TableSource(names, read_tables, target=LIBSVM_TARGET, first_index=first_index)


def parse_libsvm_lines(lines: list[str], line_offset: int) -> SparseRows:
    from sklearn.datasets import load_svmlight_file  # slow to import

    text = "".join(lines)
    try:
        x, _ = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        if len(lines) > 1:  # scikit-learn reports no line number, so bisect until one invalid line remains
            middle = len(lines) // 2
            parse_libsvm_lines(lines[:middle], line_offset)
            parse_libsvm_lines(lines[middle:], line_offset + middle)
        raise ValueError(
            f"line {line_offset + 1} is {quote_value(text.strip())}; write a number and then index:value pairs in"
            " ascending order, or set data.format."
        ) from error
    return SparseRows(x, LIBSVM_LABEL_PATTERN.findall(text))


def to_dense_table(rows: SparseRows, indices: range) -> pa.Table:
    """Return the labels and the features at `indices`. Higher indices never occurred in training, and are dropped."""
    x = rows.x
    row_count = x.shape[0]
    if indices.start and 0 in x.indices:
        raise ValueError("the file has index 0, but the features start at 1; set data.first_index=0 if they do not.")
    required_bytes = DENSE_COPY_COUNT * 8 * row_count * len(indices)
    if required_bytes > psutil.virtual_memory().available:
        raise ValueError(
            f"{row_count:,} rows of {len(indices):,} features need {required_bytes / 2**30:,.1f} GiB as a dense table,"
            " which exceeds the available memory; keep fewer rows or features."
        )
    x.resize(row_count, indices.stop)
    columns = [pa.array(rows.labels, pa.string()), *np.asarray(x.toarray(order="F")).T[indices.start :]]
    return pa.table(columns, names=[str(index) for index in range(len(columns))])
