"""Headers, titles and row names."""

import pandas as pd
import pytest

from tests.support.files import (
    BASIC_CSV,
    BASIC_CSV_BODY,
    BASIC_FEATURES,
    BASIC_LABELS,
    assert_basic_rows,
    read_file,
    read_rows,
)

R_TABLE = '"a" "b" "label"\n"1" 1 0.5 "Yes"\n"2" 2 -1000 "no"\n"3" 3 7 "Yes"\n"4" 4 8 "no"\n'


FRAME = pd.DataFrame({"a": BASIC_FEATURES[0], "b": BASIC_FEATURES[1], "label": BASIC_LABELS})


@pytest.mark.parametrize("title", ["", "|1x3 an extra line\n"])
@pytest.mark.parametrize("marks", [",.", ";,"])
def test_file_without_header(write_file, title, marks):
    content = BASIC_CSV_BODY.translate(str.maketrans(",.", marks))
    file = read_file(write_file(title + content), -1)
    assert_basic_rows(file.rows, ["column_0", "column_1"])
    assert ["extra line" in notice for notice in file.notices] == ([True] if title else [])


@pytest.mark.slow
def test_header_is_detected_or_requires_a_setting(write_file):
    words = "red,big,yes\nblue,big,no\nred,small,yes\nblue,small,no\n"
    assert len(read_rows(write_file(words), -1).y) == len(read_rows(write_file("color,size,y\n" + words), -1).y) == 4
    for content in "0,1,2\n" + BASIC_CSV_BODY, BASIC_CSV.replace("b,", "2024,"), "p,q\nr,s\nt,u\n":
        with pytest.raises(ValueError, match=r"data\.header=true"):
            read_rows(write_file(content), -1)
        path = write_file(content)
        row_counts = [len(read_rows(path, -1, header=header, categorical=[0, 1]).y) for header in (True, False)]
        assert row_counts == [content.count("\n") - 1, content.count("\n")]


@pytest.mark.parametrize("target", ["label", -1])
@pytest.mark.parametrize(
    "content",
    [
        R_TABLE,
        R_TABLE.replace(".", ","),
        FRAME.set_index([[7, 7, 8, 8], [0, 1, 0, 1]]).to_csv(),
        R_TABLE.replace(" ", "\t").replace('"', ""),
        R_TABLE.replace(" ", ";").replace(".", ",").replace('\n"', '\n"row '),
        FRAME.to_string(),
        FRAME.to_string(index=False).replace("\n", "  \n", 2),
        FRAME.to_csv(index_label=False),
        FRAME.to_csv(index_label="...1"),
    ],
)
def test_row_names_and_aligned_columns(write_file, content, target):
    assert_basic_rows(read_rows(write_file(content), target))


@pytest.mark.parametrize("content", ["a,label\n7,5,p\n3,25,q\n", "city  label\nNew York  p\nSan Jose  q\n"])
def test_unquoted_separator_in_every_row_does_not_create_row_names(write_file, content):
    with pytest.raises(ValueError, match="line 2 has 3 cells where the table has 2"):
        read_rows(write_file(content))
