"""Decimal marks, thousands separators and large integers."""

import pytest

from tests.support.files import create_column_csv, read_rows, read_test_rows


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\tlabel\n1\t990 €\n2\t1.210 €\n", [990, 1210]),
        ("x\tlabel\n1\t2.500\n2\t1.210\n", [2500, 1210]),
        ("x|label\n1|99\n2|1.210\n", [99, 1210]),
        ("x,label\n1,990\n2,1.210\n", [990, 1210]),
        ("x,label\n1,2.500 €\n2,1.210 €\n", [2500, 1210]),
        ("x,label\n" + "1,990\n" * 5001 + "2,1.210\n1,990\n", [990] * 5001 + [1210, 990]),
    ],
    ids=range(6),
)
def test_point_that_may_group_thousands_requires_a_setting(write_file, content, expected):
    with pytest.raises(ValueError, match=r"column 'label', data row \d+ is '\d\.\d\d0.*data\.decimal"):
        read_rows(write_file(content), is_classification=False)
    assert read_rows(write_file(content), is_classification=False, decimal="comma").y.tolist() == expected
    assert 1.21 in read_rows(write_file(content), is_classification=False, decimal="point").y


def test_other_columns_do_not_resolve_thousands_points(write_file):
    with pytest.raises(ValueError, match=r"data row 2 is '1.210 €'.*data\.decimal"):
        read_rows(write_file("x\tlabel\n0.5\t990 €\n0.25\t1.210 €\n"), is_classification=False)


def test_test_file_with_thousands_points_requires_a_setting(write_file):
    with pytest.raises(ValueError, match=r"test\.csv.*'1\.210'.*data\.decimal"):
        read_test_rows(write_file("x,label\n990,a\n1210,b\n"), write_file("x,label\n990,a\n1.210,b\n", "test.csv"))


def test_numeric_setting_keeps_large_integers_exact(write_file):
    cells = [1_700_000_000_000_000_001, 1_700_000_000_000_000_002]
    assert read_rows(write_file(create_column_csv([*cells, "NA"])), numeric="x").x["x"].to_pylist() == [*cells, None]
    assert read_rows(write_file(create_column_csv(cells)), "x", is_classification=False).y.tolist() == list(
        map(float, cells)
    )
