"""Column roles and errors in a training file."""

import pytest

from tests.support.files import BASIC_CSV, assert_basic_rows, create_column_csv, read_file, read_rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BASIC_CSV.replace("7", "seven"), "column 'b', data row 3 is 'seven'"),
        (BASIC_CSV.replace("8,no", "8,"), "column 'label', data row 4 is empty"),
        (BASIC_CSV.replace("8,no", "8,?"), r"column 'label', data row 4 is '\?'"),
        ("x,label\n1,1\n2,NA\n3,0\n", "column 'label', data row 2 is 'NA'"),
        ("x,label\n1,1\n2,one\n3,0\n", "column 'label', data row 2 is 'one'"),
        (BASIC_CSV.replace("label", "class"), "no column 'label' among 'a', 'b', 'class'"),
        (BASIC_CSV.replace("b,", "label,"), "two columns are named 'label'"),
        (BASIC_CSV.replace("b,", "a,"), "two columns are named 'a'"),
        (BASIC_CSV.replace("7,", "7,7,"), "line 4 has 4 cells where the table has 3"),
        (BASIC_CSV.replace("7,", ""), "line 4 has 2 cells"),
        (BASIC_CSV.replace("1,0.5,Yes", "1"), "line 2 has 1 cells"),
        (BASIC_CSV[2:].replace("2,", "1,"), "line 2 has 3 cells"),
        (BASIC_CSV.replace(",no", ',"no', 1), "data row 2.*quote"),
        (BASIC_CSV + BASIC_CSV, "data row 5 repeats the header"),
        ("name,label\nAda,1\nBob,0\nTotal,1\n", "data row 3 is 'Total'.*data.footer"),
        (create_column_csv([1, 2, 3, 4, 5, 15]), "data row 6.*the sum.*data.footer"),
        (BASIC_CSV.replace("Yes", "Sí").encode("latin-1"), "data.encoding"),
        ((BASIC_CSV + "5,6,no\n" * 3000 + "7,8,Sí\n").encode("latin-1"), "data.encoding"),
        ("a,b,label\n", "no rows"),
        ("a,b,label", "no rows"),
        ("label\n1\n0\n", "no features"),
        (BASIC_CSV.replace(",", ":"), "data.separator"),
        ("", "is empty"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_error_names_the_file_and_the_location(write_file, content, message):
    with pytest.raises(ValueError, match=rf"table\.csv.*{message}"):
        read_rows(write_file(content))


def test_names_and_labels_stay_text(write_file):
    rows = read_rows(write_file('"x""; DROP",A,a,#\n1,2,3,#1\n4,5,6,#2\n'), "#")
    assert (rows.x.column_names, rows.y.tolist()) == (['x"; DROP', "A", "a"], ["#1", "#2"])


@pytest.mark.parametrize("name", ["", "Unnamed: 0"])
def test_row_numbers_are_dropped(write_file, name):
    path = write_file("".join(f"{row - 1 if row else name},{line}\n" for row, line in enumerate(BASIC_CSV.split())))
    file = read_file(path)
    assert_basic_rows(file.rows)
    assert "row numbers" in file.notices[0]
    assert read_rows(path, numeric=[0]).x[0].to_pylist() == [0, 1, 2, 3]


@pytest.mark.slow
def test_integer_is_a_position_unless_only_a_name_matches(write_file):
    path = write_file("2024,0,x\n1,5,7\n2,6,8\n")
    assert [read_rows(path, target, header=True).y.tolist() for target in (2024, "0", 1, -3)] == [
        [1, 2],
        [5, 6],
        [5, 6],
        [1, 2],
    ]
    with pytest.raises(ValueError, match="both a name and the position"):
        read_rows(path, 0, header=True)


def test_column_roles(write_file):
    rows = read_rows(write_file("id,w,zip,label\n1,2,75,a\n2,0.5,10,b\n"), drop="ID", weight=1, categorical=["zip"])
    assert (rows.x.to_pydict(), rows.weights.tolist()) == ({"zip": ["75", "10"]}, [2, 0.5])
    with pytest.raises(ValueError, match="column 'b', data row 2 is '-1e3', which is not a valid weight"):
        read_rows(write_file(BASIC_CSV), weight="b")
    with pytest.raises(ValueError, match="two roles"):
        read_rows(write_file(BASIC_CSV), drop=[-1])
