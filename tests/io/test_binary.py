"""Parquet, NumPy and workbook files."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.files import (
    BASIC_FEATURES,
    BASIC_LABELS,
    MIXED_COLUMNS,
    MIXED_ROWS,
    assert_basic_rows,
    assert_mixed_rows,
    read_rows,
    write_workbook,
)


def test_parquet(tmp_path):
    path = str(tmp_path / "t.parquet")
    pq.write_table(pa.table(MIXED_COLUMNS | {"__index_level_0__": [5, 6, 7]}), path)
    assert_mixed_rows(read_rows(path))
    typed_columns = {
        "price": [Decimal("0.10"), Decimal("7.25")],
        "id": [2**53, 2**53 + 1],
        "size": pa.array(["1", "2"]).dictionary_encode(),
        "day": [date(2024, 1, 2), None],
        "tags": [[1], []],
        "label": [True, False],
    }
    pq.write_table(pa.table(typed_columns), path)
    with pytest.raises(ValueError, match=r"column 'tags'.*data\.drop"):
        read_rows(path)
    rows = read_rows(path, drop="tags")
    assert list(rows.x.to_pylist()[0].values()) == [0.1, str(2**53), "1", datetime(2024, 1, 2)]
    assert repr(rows.y.tolist()) == "[True, False]"


def test_numpy(tmp_path):
    x = np.array(BASIC_FEATURES, ">f4").T
    np.savez(path := tmp_path / "t.npz", X=x, label=BASIC_LABELS)
    assert_basic_rows(read_rows(str(path)), ["X_0", "X_1"])
    np.save(path := tmp_path / "t.npy", np.rec.fromarrays([*BASIC_FEATURES, BASIC_LABELS], names="a,b,label"))
    assert_basic_rows(read_rows(str(path)))
    np.save(path, np.c_[x, [1, 0, 1, 0]])
    rows = read_rows(str(path), -1)
    assert (list(rows.x.to_pydict().values()), rows.y.tolist()) == (BASIC_FEATURES, [1, 0, 1, 0])
    for array, message in (np.array([{}]), "Python objects"), (np.ones((2, 2, 2)), "two axes"):
        np.save(path, array)
        with pytest.raises(ValueError, match=message):
            read_rows(str(path), -1)


@pytest.mark.slow
def test_workbook(tmp_path):
    path = tmp_path / "t.xlsx"
    rows = [list(MIXED_COLUMNS), *(list(row.values()) for row in MIXED_ROWS)]
    assert_mixed_rows(
        read_rows(write_workbook(path, empty=[], data=[[], ["A title"], [], *rows[:2], [], *rows[2:]]), -1)
    )
    assert_mixed_rows(read_rows(write_workbook(path, data=[[], [], *([None, *row] for row in rows)])))
    with pytest.raises(ValueError, match=r"'one', 'two'; set data\.sheet"):
        read_rows(write_workbook(path, one=[[1]], two=rows))
    assert_mixed_rows(read_rows(str(path), sheet="two"))
    with pytest.raises(ValueError, match="column 'n', data row 4 is 'many'"):
        read_rows(write_workbook(path, data=[*rows, ["many", *rows[1][1:]]]))
    rows[2][0] = "?"  # among text, numbers keep their digits
    assert_mixed_rows(read_rows(write_workbook(path, data=rows)))
    codes = read_rows(write_workbook(path, data=[["country", "label"], ["NA", "None"], ["ZA", "some"]]))
    assert (codes.x[0].to_pylist(), codes.y.tolist()) == (["NA", "ZA"], ["None", "some"])


def test_table_may_start_in_any_column_of_a_sheet(tmp_path):
    cells = [["code", "x", "label"], ["007", 0.1234567890123, "a"], ["010", "?", "b"]]
    rows = read_rows(write_workbook(tmp_path / "t.xlsx", data=[[], *([None, None, *row] for row in cells)]))
    assert rows.x.to_pydict() == {"code": ["007", "010"], "x": [0.1234567890123, None]}
