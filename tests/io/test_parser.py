"""Cells as numbers, dates, times, categories and targets."""

from datetime import datetime
from math import inf

import pytest

from tests.support.files import create_column_csv, read_file, read_rows


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "?", "NA", " n/a ", "", "-inf"], [1, None, None, None, None, -inf]),
        (["1,234.5", "1,234", "−2"], [1234.5, 1234, -2]),
        (["1.234,5", "1.234", "1\u00a0000"], [1234.5, 1234, 1000]),
        (["1.234", "2"], [1.234, 2]),
        (["$1,200.50", "-$3", "4"], [1200.5, -3, 4]),
        (["($1,200.50)", "$ (3.00)", " $ -   ", "$  4"], [-1200.5, -3, 0, 4]),
        (["8:30", "12:05 am", "1:00 PM", "?"], [30_600, 300, 46_800, None]),
        (["0 days 00:01:02.5", "-1 days +23:00:00", "2 days, 1:00:00", "26:00:00"], [62.5, -3600, 176_400, 93_600]),
        (["12%", "0", "50 %"], [0.12, 0, 0.5]),
        (["TRUE", "false"], [1, 0]),
        (["007", "7", "12"], ["007", "7", "12"]),
        (["9007199254740993", "9007199254740992"], ["9007199254740993", "9007199254740992"]),
        (["ZA", "NA", "?"], ["ZA", "NA", None]),
        (["Paris", "NA", "None", " paris", "Paris."], ["Paris", None, "None", "Paris", "Paris"]),
        (["Sa\u0303o", "São"], ["São", "São"]),
        (["1.2.3", "1.2.10"], ["1.2.3", "1.2.10"]),
        (["2024-02-01", "?"], [datetime(2024, 2, 1), None]),
        (["01/02/2024", "13.2.2024 7:05"], [datetime(2024, 2, 1), datetime(2024, 2, 13, 7, 5)]),
        (["2/1/24 1:30 PM", "2/13/24"], [datetime(2024, 2, 1, 13, 30), datetime(2024, 2, 13)]),
        (["1 Feb 2024", "February 2, 2024"], [datetime(2024, 2, 1), datetime(2024, 2, 2)]),
        (["2024-02-01 03:00:00.0000000 +02:00", "2024-02-01 00:00:00.000 -0100"], [datetime(2024, 2, 1, 1)] * 2),
        (["Monday, September 2, 2024", "Mon, 2 Sept 2024"], [datetime(2024, 9, 2)] * 2),
        (["01FEB2024:13:05:00", "01-FEB-24 01.05.00.000000 PM", "1 Feb 24 1:05pm"], [datetime(2024, 2, 1, 13, 5)] * 3),
        (["1/31/1955", "1/31/2055", "1/31/89"], [datetime(year, 1, 31) for year in (1955, 2055, 1989)]),
        (["2024-02-01T03:00+02:00", "2024/2/1"], [datetime(2024, 2, 1, 1), datetime(2024, 2, 1)]),
    ],
)
def test_common_formats_are_parsed(write_file, cells, expected):
    assert read_rows(write_file(create_column_csv(cells))).x["x"].to_pylist() == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,23,456", "12,34,567.5", "999"], [123_456, 1_234_567.5, 999]),
        (["(5.00)", "3.50", "(1,200.25)"], [-5, 3.5, -1200.25]),
        (["1,5 €", "-   €"], [1.5, 0]),
        (["(5%)", "10%"], [-0.05, 0.1]),
        (["1.5", "#DIV/0!", "#VALUE!", "#REF!", "2"], [1.5, None, None, None, 2]),
        (["2015-01", "2016-11"], [datetime(2015, 1, 1), datetime(2016, 11, 1)]),
        (["01/2015", "11/2016"], [datetime(2015, 1, 1), datetime(2016, 11, 1)]),
        (["Jan 2015", "November 2016"], [datetime(2015, 1, 1), datetime(2016, 11, 1)]),
        (["31.01.2024 13.05", "31. 1. 2024 13:05"], [datetime(2024, 1, 31, 13, 5)] * 2),
        (
            ["2024-01-31 13:05:00,5", "2024-01-31 13:05:01"],
            [datetime(2024, 1, 31, 13, 5, 0, 500_000), datetime(2024, 1, 31, 13, 5, 1)],
        ),
        (["08:30:15,5", "00:00:01 Uhr"], [30_615.5, 1]),
        (["3 days", "1 day", "-2 days"], [259_200, 86_400, -172_800]),
    ],
)
def test_regional_and_spreadsheet_formats_are_parsed(write_file, cells, expected):
    assert read_rows(write_file(create_column_csv(cells))).x["x"].to_pylist() == expected


@pytest.mark.parametrize(
    ("cells", "message", "settings", "expected"),
    [
        (["1,234", "5"], "row 1 is '1,234'.*data.decimal", {"decimal": "point"}, [1234, 5]),
        (["5", "1.234"], "row 2 is '1.234'.*data.decimal", {"decimal": "comma"}, [5, 1234]),
        (["1.5", "2.5", "1,5"], "row 3 is '1,5'", {"categorical": ["x"]}, ["1.5", "2.5", "1,5"]),
        (["1", "2", "3+"], r"row 3 is '3\+'.*data.categorical", {"categorical": 0}, ["1", "2", "3+"]),
        (["1", "-", "-", "-", "-9", "2"], "row 2 is '-'", {"missing": ["-", -9]}, [1, None, None, None, None, 2]),
        (["1.5-", "2.5-"], "row 1 is '1.5-'", {"categorical": 0}, ["1.5-", "2.5-"]),
        (["1/31/89", "1/31/55"], "row 2.*four digits", {"missing": "1/31/55"}, [datetime(1989, 1, 31), None]),
        (["1:02:03", "59:30"], "row 2.*h:mm:ss", {"missing": "59:30"}, [3723, None]),
        (["8:30", "late", "9:00"], "row 2 is 'late'", {"missing": "late"}, [30_600, None, 32_400]),
        (["5%", "5"], "row 2 is '5'.*%", {"categorical": 0}, ["5%", "5"]),
        (["$5", "€5"], "row 2 is '€5'", {"categorical": 0}, ["$5", "€5"]),
        (["AA", "Aa", "aa"], "data.match_case", {"match_case": True}, ["AA", "Aa", "aa"]),
        (["01/02/2024", ""], "row 1.*data.date_order", {"date_order": "mdy"}, [datetime(2024, 1, 2), None]),
        (["24/01/15", ""], "row 1.*dmy or ymd", {"date_order": "ymd"}, [datetime(2024, 1, 15), None]),
        (["2024-01-02", "2024-02-30"], "row 2", {"missing": "2024-02-30"}, [datetime(2024, 1, 2), None]),
    ],
)
@pytest.mark.slow
def test_ambiguous_cell_requires_a_setting(write_file, cells, message, settings, expected):
    path = write_file(create_column_csv(cells, ";"))
    with pytest.raises(ValueError, match=f"column 'x'.*{message}"):
        read_rows(path)
    assert read_rows(path, **settings).x["x"].to_pylist() == expected


@pytest.mark.slow
def test_kind_is_inferred_from_all_rows(write_file):
    start = "x;label\n" + "1;no\n" * 30_000
    rows = read_rows(write_file(start + '2,5;"yes; ""late"""\n' + "1;no\n"))
    assert (rows.x["x"][-2].as_py(), rows.y[-2]) == (2.5, 'yes; "late"')
    assert read_rows(write_file(start + "007;yes\n")).x["x"][-1].as_py() == "007"
    for cell in "many", "1.234":
        with pytest.raises(ValueError, match=f"data row 30001 is '{cell}'"):
            read_rows(write_file(f"{start}{cell};yes\n1;no\n"))


@pytest.mark.parametrize(
    "template",
    [
        "USD {}.50",
        "{}.5 kg",
        "{}kg",
        "R$ {}",
        "{} °C",
        "Jan-{}",
        "{}-Jan",
        "{} avril 2024",
        "2024-W{}",
        "1:{}.4",
        "１{}",
    ],
)
@pytest.mark.slow
def test_unsupported_format_is_an_error_unless_cardinality_is_low(write_file, template):
    cells = [template.format(number) for number in range(10, 30)]
    with pytest.raises(ValueError, match=r"column 'x', data row 1 is .*unsupported format.*data\.categorical"):
        read_rows(write_file(create_column_csv(cells)))
    assert read_rows(write_file(create_column_csv(cells)), categorical="x").x["x"].to_pylist() == cells
    assert read_rows(write_file(create_column_csv(cells[:2] * 10))).x["x"].to_pylist() == cells[:2] * 10


@pytest.mark.parametrize(
    "template", ["A{}", "user {}", "Marathon 19{}", "INV-{}", "{} Main Street", "10.0.0.{}", "555-01{}", "{}a7f3"]
)
def test_identifiers_stay_categories(write_file, template):
    cells = [template.format(number) for number in range(10, 40)]
    assert read_rows(write_file(create_column_csv(cells))).x["x"].to_pylist() == cells


@pytest.mark.parametrize(
    ("cells", "classes", "labels"),
    [
        (["+1", "-1"], [1, -1], ["-1", "+1"]),
        (["9", "10.0", "10", "10"], [9, 10, 10, 10], ["9", "10"]),
        (["0.5", "1"], [0.5, 1.0], ["0.5", "1"]),
        (["007", "7"], ["007", "7"], ["007", "7"]),
        (["EU", "NA"], ["EU", "NA"], ["EU", "NA"]),
        (["yes", "Yes", "no", "Yes", "YES"], ["Yes", "Yes", "no", "Yes", "Yes"], ["Yes", "no"]),
    ],
)
def test_labels_are_numbers_only_if_all_are(write_file, cells, classes, labels):
    file = read_file(write_file("x,label\n" + "".join(f"1,{label}\n" for label in cells)))
    assert (repr(file.rows.y.tolist()), file.file_schema.labels) == (repr(classes), labels)


def test_labels_that_differ_only_as_text_are_different_classes(write_file):
    labels = ["3.1", "3.10", "3.9"] * 2
    assert read_rows(write_file("x,label\n" + "".join(f"1,{label}\n" for label in labels))).y.tolist() == labels


@pytest.mark.parametrize(("cell", "message"), [("high", "'high'.*model=adaboost,"), ("inf", "'inf'"), ("", "empty")])
def test_invalid_regression_target_is_an_error(write_file, cell, message):
    with pytest.raises(ValueError, match=f"column 'label', data row 2 is {message}"):
        read_rows(write_file(f"x,label\n1,2.5\n2,{cell}\n"), is_classification=False)
