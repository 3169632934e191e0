"""Opens a file of any supported format as a `TableSource`, whose text cells are still unparsed."""

import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

import duckdb
import pyarrow as pa

from torchboost.io.formats.binary import open_numpy, open_parquet, open_workbook
from torchboost.io.formats.delimited import open_delimited
from torchboost.io.formats.records import is_libsvm_file, open_json_lines, open_libsvm
from torchboost.io.formats.source import ReadContext, TableSource, detect_encoding, get_extension, resolve_input_path
from torchboost.io.options import ReadOptions

READERS: dict[str, Callable[[Path, ReadOptions, ReadContext], AbstractContextManager[TableSource]]] = {
    **dict.fromkeys(("csv", "tsv", "tab"), open_delimited),
    **dict.fromkeys(("parquet", "pq"), open_parquet),
    **dict.fromkeys(("jsonl", "ndjson", "json"), open_json_lines),
    **dict.fromkeys(("xlsx", "xlsm", "xls", "ods"), open_workbook),
    **dict.fromkeys(("npy", "npz"), open_numpy),
    **dict.fromkeys(("libsvm", "svm", "svmlight"), open_libsvm),
}
BINARY_READERS = open_parquet, open_workbook, open_numpy
READ_ERRORS = UnicodeError, pa.ArrowException, duckdb.Error, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile
MAX_CAUSE_LENGTH = 300


@contextmanager
def open_table(path: str, options: ReadOptions, context: ReadContext) -> Iterator[TableSource]:
    """Open the file at `path` with the reader for `options.format` or for its extension.

    While the file is open, a library's read error or any ValueError is re-raised as a ValueError that names `path`.
    """
    options.normalize_values()
    file = resolve_input_path(path)
    if options.format not in (None, *READERS):
        raise ValueError(f"data.format is {options.format!r}; choose from {', '.join(READERS)}.")
    try:
        open_source = READERS.get(options.format or get_extension(file))
        if options.encoding is None and open_source not in BINARY_READERS:
            options = replace(options, encoding=detect_encoding(file))
        if open_source is None:
            open_source = open_libsvm if is_libsvm_file(file, options) else open_delimited
        with open_source(file, options, context) as source:
            yield source
    except READ_ERRORS as error:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):  # Arrow has no exception class for it
            raise ValueError(
                f"{path}: the file is not {options.encoding or 'UTF-8'} text; set data.encoding, which is often cp1252"
                " for a file from Windows, or set data.format if it is not text."
            ) from error
        cause = str(error).strip().split("\n")[0][:MAX_CAUSE_LENGTH].rstrip(". ")
        raise ValueError(f"Cannot read {path}: {cause!r}. Check that it is complete, or set data.format.") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
