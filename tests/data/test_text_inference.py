"""The kind of a frame's text column."""

import pandas as pd
import pytest

from tests.support.frames import NAN, assert_matrix_equal, fit_schema, parametrize_frame_library
from torchboost import AdaBoost
from torchboost.io.options import ColumnRoles, ReadOptions
from torchboost.io.training import read_training_file

ROW_COUNT = 40
Y = [0] * 21 + [1] * 19


@parametrize_frame_library
@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1.5", " -2 ", "NA", None], "number", [1.5, -2, NAN, NAN]),
        (["1970-01-02", "1970-01-01 00:01:00", ""], "date", [86_400, 60, NAN]),
        (["1970-01-01T01:00:00+01:00", "1970-01-01T00:00:01Z"], "date", [0, 1]),
        (["007", "007", "12", "12"], "category", [0, 0, 1, 1]),
        (["36 months", "36 months", "60 months", "60 months"], "category", [0, 0, 1, 1]),
    ],
)
def test_text_column_has_same_kind_as_in_file(frame, cells, kind, values, tmp_path):
    columns, table = fit_schema(x := frame({"a": cells}))
    assert columns.kinds == (kind,)
    assert_matrix_equal(table, values)
    assert_matrix_equal(columns.encode(x), values)
    pd.DataFrame({"a": cells, "label": "p"}).to_csv(tmp_path / "t.csv", index=False)
    file = read_training_file(str(tmp_path / "t.csv"), ReadOptions(), ColumnRoles(target="label"), True)
    assert file.file_schema.kinds == {"a": kind}


def test_declared_text_stays_categorical():
    x = pd.DataFrame({"a": ["1", "1", "2", "2"], "b": pd.Categorical(["2024-01-01"] * 4)})
    assert fit_schema(x, ["a"])[0].levels == (("1", "2"), ("2024-01-01",))


@pytest.mark.parametrize(
    "cells",
    [["1", "$2", "$3"], ["1", "two", "3"], ["2024-01-31", "01/02/2024"], ["1", "1.5 kg", "2 kg"], ["990", "1.210"]],
)
def test_ambiguous_notation_raises(cells):
    with pytest.raises(ValueError, match=r"Column 'a' of x has .* at row 1, .*list it in categorical") as error:
        fit_schema(pd.DataFrame({"a": cells}))
    assert repr(cells[1]) in str(error.value)


def test_date_strings_generalize_to_unseen_dates():
    days = pd.date_range("2024-01-01", periods=ROW_COUNT).strftime("%Y-%m-%d")
    model = AdaBoost(1).fit(pd.DataFrame({"day": days}), Y)
    assert model.predict(pd.DataFrame({"day": ["2023-06-01", "2025-06-01"]})).tolist() == [0, 1]
