"""Separators, quotes and line endings in delimited text."""

import pytest

from tests.support.files import BASIC_CSV, BASIC_CSV_BODY, assert_basic_rows, read_rows


@pytest.mark.parametrize("target", ["label", "LABEL", 2, -1])
@pytest.mark.parametrize(
    "content",
    [
        BASIC_CSV.replace(",", ";").replace(".", ","),
        BASIC_CSV.replace(",", "\t").replace("\n", "\r"),
        BASIC_CSV.replace(",", " , ").replace("\n", "\r\n", 2),
        BASIC_CSV.replace(",", ", ").replace("Yes", '"Yes"').rstrip(),
        BASIC_CSV.replace("\n", ",\n\n") + ",,,\n,\n",
        BASIC_CSV.replace("no\n", "no,\n").replace("Yes\n", "Yes,\n"),
        BASIC_CSV.replace("no\n3", "no\n  \n3").replace("label", '"label\n"'),
        BASIC_CSV.replace(",", "\t").replace("no\n3", "no\n  \n3"),
        "\ufeff" + BASIC_CSV,
        "Measurements, 2024\n\n" + BASIC_CSV,
        "Measurements,,\n,,\n" + BASIC_CSV,
        "sep=;\n" + BASIC_CSV.replace(",", ";"),
    ],
)
def test_dialects_and_titles_are_detected(write_file, content, target):
    assert_basic_rows(read_rows(write_file(content), target))


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (BASIC_CSV.replace(",", "   "), {"separator": "space"}),
        (BASIC_CSV.encode("utf-16"), {"encoding": "utf-16"}),
        ("1,2,3\n4,5,6\n" + BASIC_CSV, {"skip": 2}),
        (BASIC_CSV + "Total,-984.5,\n", {"footer": 1}),
        (BASIC_CSV.replace("Yes", "'Yes'"), {"quote": "single"}),
    ],
)
def test_options_override_detection(write_file, content, settings):
    assert_basic_rows(read_rows(write_file(content), **settings))


def test_commas_in_cells_are_not_the_separator(write_file):
    rows = read_rows(write_file("name\tlabel\nSmith, J, Jr\tp\nDoe, A, Sr\tq\n"))
    assert (rows.x["name"].to_pylist(), rows.y.tolist()) == (["Smith, J, Jr", "Doe, A, Sr"], ["p", "q"])


def test_quoted_cell_may_span_lines_that_have_separators(write_file):
    rows = read_rows(write_file('address,n,label\n"1 High St, Leeds\nYorkshire, UK",1,a\nelsewhere,2,b\n'))
    assert rows.x["address"].to_pylist() == ["1 High St, Leeds\nYorkshire, UK", "elsewhere"]


@pytest.mark.parametrize("rows", ['p,",a\nq,",b\n', 'p,"x,a\nq,y,b\nr,z",a\n', 'p,"x,a\nq,"y,b\n'])
def test_unmatched_quotes_that_pair_up_are_an_error(write_file, rows):
    with pytest.raises(ValueError, match="quote"):
        read_rows(write_file(f"name,size,label\n{rows}s,big,b\n"))


def test_arff_error_gives_settings_that_read_it(write_file):
    header = "% a comment\n@relation r\n@attribute a numeric\n@attribute b numeric\n@attribute label {Yes,no}\n@DATA\n"
    path = write_file(header + BASIC_CSV_BODY, "t.arff")
    with pytest.raises(ValueError, match=r"ARFF.*data\.skip=6 data\.header=false data\.quote=single"):
        read_rows(path, -1)
    assert_basic_rows(read_rows(path, -1, skip=6, header=False, quote="single"), ["column_0", "column_1"])
