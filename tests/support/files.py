"""Small data files, and shortcuts that read them as the train command does."""

import json
from datetime import datetime

import xlsxwriter

from torchboost.io.inference import read_evaluation_file
from torchboost.io.options import ColumnRoles, ReadOptions
from torchboost.io.training import read_training_file

BASIC_CSV = "a,b,label\n1,0.5,Yes\n2,-1e3,no\n3,7,Yes\n4,8,no\n"
BASIC_CSV_BODY = BASIC_CSV.partition("\n")[2]
BASIC_FEATURES = [[1, 2, 3, 4], [0.5, -1000, 7, 8]]
BASIC_LABELS = ["Yes", "no", "Yes", "no"]

MIXED_COLUMNS = {
    "n": [0.1234567890123, None, 3.0],
    "city": ["Oslo", "=1+1", None],
    "day": [datetime(2024, 1, 2), None, datetime(2023, 5, 6, 7, 8)],
    "ok": [True, False, True],
    "label": [1, 0, 1],
}
MIXED_ROWS = [dict(zip(MIXED_COLUMNS, row, strict=True)) for row in zip(*MIXED_COLUMNS.values(), strict=True)]
MIXED_JSON_LINES = "".join(
    json.dumps({key: value for key, value in row.items() if value is not None}, default=str) + "\n"
    for row in MIXED_ROWS
)


def read_file(path, target="label", is_classification=True, **settings):
    """Read a training file. `settings` are fields of `ColumnRoles` and `ReadOptions`."""
    roles = {name: settings.pop(name, None) for name in ("weight", "drop", "categorical", "numeric")}
    return read_training_file(path, ReadOptions(**settings), ColumnRoles(target=target, **roles), is_classification)


def read_rows(path, target="label", **settings):
    """Return the `LabeledRows` of a training file."""
    return read_file(path, target, **settings).rows


def read_test_rows(training_path, test_path):
    """Return the `LabeledRows` of a test file, read with the schema of a training file."""
    rows, _ = read_evaluation_file(test_path, ReadOptions(), read_file(training_path))
    return rows


def assert_basic_rows(rows, names=("a", "b")):
    assert rows.x.to_pydict() == dict(zip(names, BASIC_FEATURES, strict=True))
    assert rows.y.tolist() == BASIC_LABELS


def assert_mixed_rows(rows):
    assert rows.x.to_pydict() | {"label": rows.y.tolist()} == MIXED_COLUMNS


def create_column_csv(cells, separator=","):
    """Return CSV text with the quoted `cells` in column "x", and alternating classes in column "label"."""
    rows = [("x", "label"), *((cell, BASIC_LABELS[index % 2]) for index, cell in enumerate(cells))]
    return "".join(f'"{cell}"{separator}{label}\n' for cell, label in rows)


def write_workbook(path, **sheets):
    """Write an xlsx file with one sheet for each keyword argument, which is a list of rows. Return its path."""
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy", "strings_to_formulas": False}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return str(path)
