"""JSON Lines and LIBSVM files."""

import gzip

import pandas as pd
import pytest

from tests.support.files import MIXED_JSON_LINES, assert_mixed_rows, read_file, read_rows


@pytest.mark.slow
def test_json_lines(write_file):
    assert_mixed_rows(read_rows(write_file(gzip.compress(MIXED_JSON_LINES.encode()), "t.ndjson.gz"), -1))
    assert_mixed_rows(
        read_rows(
            write_file("\ufeff" + MIXED_JSON_LINES.replace('{"city"', '{"n": "NA", "city"'), "t.txt"), format="jsonl"
        )
    )
    late = '{"x": 1, "label": "a"}\n' * 30_000 + '{"x": 2.5, "y": 7, "label": "b"}\n'
    assert read_rows(write_file(late, "t.jsonl")).x.slice(29_999).to_pydict() == {"x": [1, 2.5], "y": [None, 7]}
    for content, message in {
        MIXED_JSON_LINES.replace("3.0", '"three"'): "column 'n', data row 3 is 'three'",
        MIXED_JSON_LINES.replace("3.0", "3,,"): r"Cannot read.*line \d",
        "[1, 2]\n": "no objects",
    }.items():
        with pytest.raises(ValueError, match=message):
            read_rows(write_file(content, "t.jsonl"))


def test_json_keys_that_differ_in_case(write_file):
    both = '{"Age": 1, "age": 2, "a/b": "p", "label": "a"}\n{"Age": 3, "age": null, "label": "b"}\n'
    assert read_rows(write_file(both, "t.jsonl")).x.to_pydict() == {"Age": [1, 3], "age": [2, None], "a/b": ["p", None]}
    either = '{"Age": 1, "label": "a"}\n{"age": 3, "Label": "b"}\n'
    rows = read_rows(write_file(either, "t.jsonl"))
    assert (rows.x.to_pydict(), rows.y.tolist()) == ({"Age": [1, 3]}, ["a", "b"])


def test_column_oriented_json_is_an_error(write_file):
    with pytest.raises(ValueError, match="orient='records'"):
        read_rows(write_file(pd.DataFrame({"a": [1, 2], "label": ["p", "q"]}).to_json(), "t.json"))


@pytest.mark.parametrize("name", ["scaled", "t.txt", "t.svm"])
@pytest.mark.slow
def test_libsvm(write_file, name):
    file = read_file(write_file("# a comment\n+1 1:0.5 3:2 \n\n-1 2:7\r\n", name), None)
    assert file.rows.x.to_pydict() == {"feature_1": [0.5, 0], "feature_2": [0, 7], "feature_3": [2, 0]}
    assert (file.rows.y.tolist(), file.file_schema.labels) == ([1, -1], ["-1", "+1"])
    with pytest.raises(ValueError, match="line 8 is '1 2:x'"):
        read_rows(write_file("1 1:1\n" * 7 + "1 2:x\n0 1:2\n", name), 0)
    with pytest.raises(ValueError, match="limit is 1,000,000"):
        read_rows(write_file("1 2000000000:1\n", name), 0)
